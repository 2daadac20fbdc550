import base64
import logging
import random
import re
import shlex
import string
from types import SimpleNamespace
from typing import NamedTuple

import pytest
from pydantic import BaseModel

from fleetprof.api.results.stored_result import open_profile
from fleetprof.common.masking.code import mask_code, mask_value
from fleetprof.common.masking.fields import OWN_FIELDS, mask_labels, mask_model
from fleetprof.common.masking.text import mask, mask_command, mask_names, mask_symbol
from fleetprof.model.recorders import RecorderStatus
from fleetprof.model.requests import Selector
from fleetprof.model.selection import process_matches, terms_of
from fleetprof.profile.result import pack
from fleetprof.runtime.logs import _Formatter
from fleetprof.store.audit import audit_entry
from fleetprof_protos.v1 import reporter_pb2 as pb
from fleetprof_workers.agent.rpc.masking import mask_message
from fleetprof_workers.probe.process.target import TargetProcess
from support.profiles import named
from support.secret_texts import HARMLESS, WITH_SECRETS

CANARY = "db://me:hunter2@host"
RANDOM = "q7Zp2LxV9mKd4RtY8wNc3HsB"


def test_secrets_are_masked_in_arguments_and_in_titles():
    for line, secrets in WITH_SECRETS:
        for masked in (mask_command(shlex.split(line)), mask_command([line]), mask(line)):
            assert not [part for part in re.findall(r"\w{4,}", " ".join(secrets)) if part in masked], masked
            assert masked[:3] == line[:3]
            assert mask(masked) == masked


def test_ordinary_text_is_kept():
    for line in HARMLESS:
        assert mask_command([line]) == line
        assert mask_command(shlex.split(line)) == " ".join(shlex.split(line))


@pytest.mark.parametrize(
    "line",
    [
        "gunicorn --token *** shop.wsgi:application -w 4",
        "celery --password *** worker",
        "python run.py --tokens *** *** train.py",
        "app postgres://me:***@db/x?password=***&sslmode=require",
        "mysql -uroot -p*** shop",
    ],
)
def test_what_is_next_to_a_secret_is_kept(line):
    assert mask_command(line.replace("***", "hunter2").split()) == line


def test_nearly_all_random_strings_are_masked():
    chance = random.Random(1)
    for make in (
        lambda: base64.urlsafe_b64encode(chance.randbytes(32)).decode(),
        lambda: base64.b64encode(chance.randbytes(30)).decode(),
        lambda: chance.randbytes(20).hex(),
        lambda: "".join(chance.choices(string.ascii_letters + string.digits, k=20)),
        lambda: "".join(chance.choices(string.ascii_lowercase, k=32)),
    ):
        assert sum(key[6:16] in mask(f"app {key}") for key in (make() for _ in range(200))) <= 4


def test_a_long_command_is_cut_after_masking():
    masked = mask_command(["1" * 5 + " x" * 990, "db://me:hunter2hunter2@host", *["y"] * 5000])

    assert len(masked) == 2000
    assert "hunt" not in masked


@pytest.mark.long
@pytest.mark.parametrize(
    "unit", ["a", "a=", "://a:", "--token ", "' ", 'token="', "key=[", "eyJ-", "aB3/", "a@"]
)
def test_hostile_text_is_masked_at_all(unit):
    """In quadratic time, this would take hours."""
    mask(unit * 200_000)


def test_names_that_differed_still_differ():
    names = ["a token=x", "a token=y", "a token=x", "a token=***", "b", "b"]
    assert mask_names(names) == ["a token=*** (2)", "a token=*** (3)", "a token=*** (2)", *names[3:]]
    assert mask(RANDOM) != mask(RANDOM[::-1])


def test_code_loses_only_its_strings():
    for code in (
        "token = fetch(key); log('name')",
        "if password == given:",
        'row["token"] = x',
        'key = "user:1"',
    ):
        assert mask_code(code) == code
    for code in (
        'password = "***"',
        "connect(host='db', api_key='***')",
        'TOKEN: str = "***"',
        'password = """***"""',
        "password = '''***",
        'password: Optional[str] = "***"',
        'PASSWORD  = "***"',
        'password = u"***" "***"',
        'pw = os.getenv("***") or "***"',
        'get("url", auth=("***", "***"), method="GET")',
        'user, self.password = "***", "***"',
        'password, user = "***", "***"',
        'password="***", host="db",',
        'config["db"]["password"] = str("***")',
        'tokens[0] += "***"',
        'if given.password != "***":',
        'def connect(password: str | None = "***", host="db"):',
        'get("DB_PASSWORD", "***")',
        '{"secret": b"***", "user": "bob"}',
        'open("db://me:***@host")  # token=***',
    ):
        assert mask_code(code.replace("***", "swordfish")) == code
    assert mask_code('["a", "b"]', "api_keys") == '["***", "***"]'
    assert mask_code("[1, 2]", "tokens") == "[1, 2]"
    for name in ("app.secret: str", "_ZN3c104impl8GPUTrace13gpuTraceStateE", "PyUnicode_AsUTF8AndSize"):
        assert mask_symbol(name) == name


def test_labels_keep_ids_and_the_nodes_own():
    kept = {"run": "9f86d081884c7d659a2feaa0c55ad015", "auth": "oidc", "node-token": "blue"}
    kept |= {"k8s_pod": f"token-{RANDOM}", "unit": "getty:x@tty1.service", "svc": "token-worker1"}
    masked = mask_labels(kept | {"token": "x", "db": CANARY, "a": RANDOM}, {"node-token": "blue"})

    assert masked == kept | {"token": "***", "db": "db://me:***@host", "a": mask(RANDOM)}


def matches(arguments, given=None, **fields):
    labels, selector = given or {}, Selector(**fields)
    shown = mask_labels(labels, {})
    hidden = {key: (value, shown[key]) for key, value in labels.items()}
    target, terms = (
        TargetProcess(1, 1, 1, arguments, None, labels=shown, hidden_labels=hidden),
        terms_of([selector]),
    )
    return process_matches(target, selector, {terms[index] for index in target.met_terms(terms)})


@pytest.mark.parametrize("is_title", [False, True])
@pytest.mark.parametrize("tail", ["", " y" * 1500], ids=["whole", "cut"])
def test_a_selector_finds_a_hidden_value_only_whole(is_title, tail):
    line = f"job --session nightly -p gevent {RANDOM} --password hunter2 --login alice -v{tail}"
    arguments = [line] if is_title else line.split()

    for text in (
        "job --session nightly",
        "nightly -p gevent",
        f"gevent {RANDOM}",
        "--password *** --login alice",
    ):
        assert matches(arguments, match=text), text
    assert matches(arguments, match=mask_command(arguments)[:80])
    for text in ("--session weekly", "--session nightl", "ightly", "-p g", RANDOM[:-1], RANDOM[1:]):
        assert not matches(arguments, match=text), text
    for text in ("hunter2", "--password hunter2", "--password h"):
        assert not matches(arguments, match=text), text


def test_a_selector_finds_no_part_of_a_secret_and_no_sure_one():
    for line, secrets in WITH_SECRETS:
        for part in (part for secret in secrets for part in (secret[:-1], secret[1:]) if len(part) > 4):
            assert not matches(shlex.split(line), match=part), line
    for argument in ("db://me:hunter2@db", "PW=hunter2", "Bearer hunter2", '{"token": "hunter2"}'):
        assert not matches(["app", argument], match="hunter2")
        assert not matches(["app", argument], match=argument)
    # The value holds the text that follows it.
    assert not matches(["app", "--session", "aa -p bb", "-p", "cc"], match="--session aa")


def test_a_selector_finds_a_hidden_label_only_whole():
    labels = {"a": f"build-{RANDOM}", "token": "blue", "db": CANARY}

    for key, glob in (*labels.items(), ("a", f"*-{RANDOM}"), ("db", "db://*@host"), ("token", "blue*")):
        assert matches(["app"], labels, labels={key: glob}), glob
    for key, glob in (("a", f"*{RANDOM[:4]}*"), ("token", "b*"), ("token", "blu?"), ("token", "red")):
        assert not matches(["app"], labels, labels={key: glob}), glob


def test_logs_and_audit_entries_are_masked():
    error = ValueError(CANARY)
    record = logging.LogRecord("", logging.INFO, "", 0, "of %s", (CANARY,), (ValueError, error, None))
    selector = Selector(match="--password hunter2", labels={"token": "hunter2"})

    for text in (_Formatter("api", True).format(record), audit_entry("a", "b", detail=CANARY), str(selector)):
        assert "***" in text
        assert "hunter2" not in text


def test_a_new_field_of_a_model_is_masked():
    class Pair(NamedTuple):
        number: int
        text: str

    class Inner(BaseModel):
        text: str | None = CANARY
        pairs: list[Pair] = [Pair(1, CANARY)]

    class Outer(BaseModel):
        inner: dict[int, list[Inner]] = {1: [Inner()]}
        tuples: tuple[tuple[int, str], ...] = ((1, CANARY),)
        peers: dict[str, int] = {CANARY: 1}

    assert mask_model(Outer()).model_dump_json() == Outer().model_dump_json().replace("hunter2", "***")


def test_masking_keeps_a_heartbeat_within_its_limits():
    status = mask_model(RecorderStatus(example="pw=x " * 100))

    assert RecorderStatus.model_validate(status.model_dump()).example.startswith("pw=*** ")


def test_a_result_of_an_earlier_release_is_masked_when_it_is_read():
    record = SimpleNamespace(spec=SimpleNamespace(max_unpacked_bytes=0, node_labels={}))
    stored = named(CANARY, "stacks")
    stored.processes[0].node_id = "a"
    stored.processes[0].threads[0].dump.locals[1] = {"url": repr(CANARY)}

    assert "hunter2" not in repr(open_profile(record, pack(stored)))


def test_every_field_of_every_reply_is_masked():
    def plant(message):
        for field in message.DESCRIPTOR.fields:
            value = getattr(message, field.name)
            if hasattr(value, "keys"):
                value[CANARY] = CANARY
            elif field.message_type:
                plant(value.add() if hasattr(value, "add") else value)
            elif field.type == field.TYPE_STRING and field.name not in (*OWN_FIELDS, "profiling_stats"):
                setattr(message, field.name, CANARY) if isinstance(value, str) else value.append(CANARY)

    for method in pb.DESCRIPTOR.services_by_name["ReporterService"].methods:
        plant(reply := getattr(pb, method.output_type.name)())
        expected = str(reply).replace("hunter2", "***")
        mask_message(reply, {})
        assert str(reply) == expected


@pytest.mark.parametrize(
    ("variable", "text", "secret"),
    [
        ("body", r'"{\"Message\": \"{\\"password\\": \\"S3cD01\\"}\"}"', "S3cD01"),
        ("pin", "482913", "482913"),
        ("otp", "482913", "482913"),
    ],
)
def test_a_variables_value_is_masked_however_it_is_written(variable, text, secret):
    assert secret not in mask_value(variable, text)
    assert mask_value("max_tokens", "4096") == "4096"
