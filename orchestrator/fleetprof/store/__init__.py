"""All access to Redis. `keys` lists every key, and each change of a record is one atomic Lua operation."""
