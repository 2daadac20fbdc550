import shlex

import pytest

from fleetprof_workers.agent.process.masking import masked_command

SECRETS = [
    "app --password hunter2",
    "app --password=hunter2",
    "app --db-password 'hunter2 hunter2'",
    "app --api-key hunter2 --port 1",
    "app --hf_token hunter2",
    "app -password hunter2",
    "app token=hunter2",
    "app AWS_SECRET_ACCESS_KEY=hunter2",
    "app --env DB_PASS=hunter2",
    "app postgres://me:hunter2@db/x",
    "app --broker=redis://:hunter2@cache:6379/0",
    "app amqp://me:hun@hunter2@mq",
    "app https://hunter2@example.com/repo",
    "app 'https://example.com/?a=1&access_token=hunter2&b=2'",
    "app -H 'Authorization: Bearer hunter2'",
    "app -H 'Authorization: Basic hunter2'",
    "app --conninfo 'host=db password=hunter2 port=1'",
    """app --config '{"client_secret": "hunter2"}'""",
]


@pytest.mark.parametrize("line", SECRETS)
def test_secrets_are_masked_in_arguments_and_in_titles(line):
    for arguments in (shlex.split(line), [line]):
        masked = masked_command(arguments)
        assert "hunter2" not in masked
        assert masked.startswith("app ")
        assert "***" in masked


@pytest.mark.parametrize(
    "line",
    [
        "train.py --tokenizer bert --max-tokens 512 --token-file /run/token",
        "gunicorn -b 0.0.0.0:80 app:wsgi --keyfile tls.key",
        "app --monkey patch --bypass cache https://example.com:8443/a",
        "app --no-password --verbose",
    ],
)
def test_ordinary_arguments_are_kept(line):
    assert masked_command(line.split()) == line


def test_a_long_command_is_cut_after_masking():
    masked = masked_command(["x" * 1985, "db://me:hunter2hunter2@host", *["y"] * 5000])

    assert len(masked) == 2000
    assert "hunt" not in masked
