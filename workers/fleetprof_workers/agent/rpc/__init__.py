"""The gRPC service and its handlers, the heartbeat, and the record of ids already captured."""
