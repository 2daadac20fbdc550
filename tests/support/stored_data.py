"""Everything in a Redis as JSON, for fixtures of stored data. Unlike an RDB file, any engine can load it."""

import base64

_READ = {
    b"string": ("SET", lambda redis, key: [redis.get(key)]),
    b"hash": (
        "HSET",
        lambda redis, key: [part for pair in sorted(redis.hgetall(key).items()) for part in pair],
    ),
    b"list": ("RPUSH", lambda redis, key: redis.lrange(key, 0, -1)),
    b"set": ("SADD", lambda redis, key: sorted(redis.smembers(key))),
    b"zset": (
        "ZADD",
        lambda redis, key: [
            x for m, score in redis.zrange(key, 0, -1, withscores=True) for x in (b"%.17g" % score, m)
        ],
    ),
}


def dump(redis):
    """The commands that rebuild every key that doesn't expire by itself."""
    commands = []
    for key in sorted(key for key in redis.scan_iter() if redis.ttl(key) < 0):
        if (kind := redis.type(key)) == b"stream":
            for id, fields in redis.xrange(key):
                commands.append([b"XADD", key, id, *(part for pair in fields.items() for part in pair)])
        else:
            name, read = _READ[kind]
            commands.append([name.encode(), key, *read(redis, key)])
    return [[_as_json(word) for word in command] for command in commands]


def load(redis, commands):
    for command in commands:
        redis.execute_command(*(base64.b64decode(w["base64"]) if isinstance(w, dict) else w for w in command))


def _as_json(word):
    try:
        return word.decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(word).decode()}
