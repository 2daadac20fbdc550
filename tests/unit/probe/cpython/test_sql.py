import random

import pytest

from fleetprof_workers.probe.cpython.calls.sql import without_literals

COLUMNS = ", ".join(f'"shop_order"."{name}"' for name in ("id", "total", "created", "customer_id"))


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("select * from t1 where a = 'x''y' and b > -1.5e-3", "select * from t1 where a = ? and b > -?"),
        (
            "SELECT a FROM t WHERE id IN (1, 2,\n 3) AND ok = TRUE",
            "SELECT a FROM t WHERE id IN (?) AND ok = ?",
        ),
        ('INSERT INTO "t" ("a", "b") VALUES (%s, %s), (%s, NULL)', 'INSERT INTO "t" ("a", "b") VALUES (?)'),
        (
            'UPDATE "t" SET "a" = $1, "b" = "text" WHERE "t"."id" = %(id)s',
            'UPDATE "t" SET "a" = ?, "b" = ? WHERE "t"."id" = ?',
        ),
        (f'SELECT {COLUMNS} FROM "shop_order" LIMIT 21', 'SELECT … FROM "shop_order" LIMIT ?'),
        ("/* user=ann */ select `a` -- don't\n from t", "select `a` from t"),
        ("select $tag$ it's $$ $tag$, x'ff', E'a\\nb', 0x1F::int", "select ?, ?, ?, ?::int"),
        ("select a from t where b = 'cut off", "select a from t where b = …"),
        ('select trim("a" from "b")', "select trim(? from ?)"),
        ("hunter2", ""),
        ("", ""),
    ],
)
def test_literals_go_and_names_stay(statement, expected):
    assert without_literals(statement) == expected


def test_no_literal_of_any_dialect_survives():
    generator = random.Random(27)
    noise = [
        "'",
        '"',
        "\\",
        "--",
        "/*",
        "*/",
        "#",
        "$$",
        "`",
        "\n",
        " ",
        ",",
        ")",
        " from ",
        "%s",
        "zq9",
        "zq9",
    ]
    quoters = {
        "standard": [lambda s: "'" + s.replace("'", "''") + "'", lambda s: f"$k${s}$k$"],
        "mysql": [lambda s, q=q: q + s.replace("\\", "\\\\").replace(q, "\\" + q) + q for q in "'\""],
        "sqlite": [lambda s, q=q: q + s.replace(q, q + q) + q for q in "'\""],
    }
    templates = [
        "select {} from t where a = {} and b in ({}, 7719)",
        "insert into t (a, b) values ({}, {}), ({}, 7719)",
        "update t set a = {}, b = concat({}, {}) where c = 7719",
        "select substring({} from {}), a is distinct from {}",
    ]
    for _ in range(3000):
        dialect = generator.choice(list(quoters.values()))
        values = ["".join(generator.choices(noise, k=generator.randrange(1, 6))) for _ in range(3)]
        statement = generator.choice(templates).format(*(generator.choice(dialect)(each) for each in values))
        cleaned = without_literals(
            statement[: generator.choice([len(statement), generator.randrange(20, 90)])]
        )

        assert "zq9" not in cleaned, statement
        assert "7719" not in cleaned, statement
