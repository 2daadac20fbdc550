"""What a stack's library calls are working on: a connection, a host, an SQL statement or a child."""
