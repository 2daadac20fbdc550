"""Everything in a Redis as JSON, for fixtures of stored data. Unlike an RDB file, any engine can load it."""

import base64

import pytest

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
    """Replaces the whole store at once, since an API may be running on it."""
    with redis.pipeline(transaction=True) as transaction:
        transaction.flushall()
        for command in commands:
            transaction.execute_command(*map(_from_json, command))
        transaction.execute()


def differences(found, expected, path=""):
    """Where an answer has lost or changed something. Later releases may add fields."""
    if isinstance(expected, dict) and isinstance(found, dict):
        for name, value in expected.items():
            if name in found:
                yield from differences(found[name], value, f"{path}.{name}")
            else:
                yield f"{path}.{name} is missing"
    elif isinstance(expected, list) and isinstance(found, list) and len(found) == len(expected):
        for index, pair in enumerate(zip(found, expected, strict=True)):
            yield from differences(*pair, f"{path}[{index}]")
    elif found != (pytest.approx(expected) if isinstance(expected, float) else expected):
        yield f"{path} is {found!r}, and was {expected!r}"


def _from_json(word):
    return base64.b64decode(word["base64"]) if isinstance(word, dict) else word


def _as_json(word):
    try:
        return word.decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(word).decode()}
