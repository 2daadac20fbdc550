"""All of Redis. `keys` maps every key, and each change of a record is one Lua script."""
