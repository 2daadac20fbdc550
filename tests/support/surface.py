"""Every name in the product that a user's program could depend on.

A name is a path from its kind to itself, such as ("command", "fleetprof ps", "--match"). JSON fields are
listed under their route, so that renaming a model's class changes nothing here.
"""

import inspect
import re
import tomllib
from pathlib import Path

import pydantic
import typer

import fleetprof
from fleetprof.api.health import metrics as prometheus
from fleetprof.api.http.app import create_app
from fleetprof.api.services import Services
from fleetprof.api.settings import ApiSettings
from fleetprof.cli.app import app
from fleetprof.client.jobs import Handle
from fleetprof.model import codes as code_tables
from fleetprof.model.destinations import Message
from fleetprof.model.formats import FORMATS
from fleetprof.model.health import Health, QueueHealth, StoreHealth
from fleetprof.runtime.settings import flag_of
from fleetprof_protos.v1 import reporter_pb2
from fleetprof_workers.agent.settings import AgentSettings
from fleetprof_workers.dispatcher.settings import WorkerSettings

# The checkout whose code is imported.
TREE = Path(fleetprof.__file__).parents[2]
SETTINGS = {
    "fleetprof-api": ApiSettings,
    "fleetprof-worker": WorkerSettings,
    "fleetprof-agent": AgentSettings,
}
# Only our agents and our web pages call these.
INTERNAL_ROUTES = re.compile(r"PUT /api/v1/nodes/.*|\w+ /api/v1/session.*")


def surface():
    called = {*python(), *commands(), *programs(), *routes(), *grpc_call()}
    return {*called, *settings(), *variables(), *formats(), *webhook(), *metrics(), *codes()}


def under(owner, names):
    yield owner
    yield from ((*owner, *name) for name in names)


def fields(schema, definitions, enclosing=()):
    """The fields of a JSON schema at every depth, and the values of its enumerations."""
    if reference := schema.get("$ref"):
        if reference not in enclosing:
            yield from fields(definitions[reference.rpartition("/")[2]], definitions, (*enclosing, reference))
        return
    for value in schema.get("enum", [schema.get("const")]):
        if isinstance(value, str):
            yield (f'"{value}"',)
    for name, field in schema.get("properties", {}).items():
        yield from under((name,), fields(field, definitions, enclosing))
    inner = [schema.get("items"), schema.get("additionalProperties")]
    for part in (*inner, *schema.get("anyOf", []), *schema.get("oneOf", []), *schema.get("allOf", [])):
        if isinstance(part, dict):
            yield from fields(part, definitions, enclosing)


def parameters(function):
    named = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for position, parameter in enumerate(named, 1):
        if parameter.kind is parameter.VAR_KEYWORD:
            for typed_dict in getattr(parameter.annotation, "__args__", ()):
                yield from ((name,) for name in typed_dict.__annotations__)
        else:
            yield (parameter.name,)
            if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
                yield (f"{parameter.name} (argument {position})",)


def members(cls):
    # Jobs and batches come from a client, and errors are only caught, so users call neither constructor.
    if not issubclass(cls, Handle | Exception):
        yield from parameters(cls.__init__)
    if issubclass(cls, Exception):
        ours = set(dir(cls("code", "detail"))) - set(dir(OSError))
        yield from ((name,) for name in ours if not name.startswith("_"))
        return
    for name, member in inspect.getmembers(cls):
        if not name.startswith("_"):
            yield from under((name,), parameters(member) if inspect.isfunction(member) else [])


def python():
    for name in fleetprof.__all__:
        value = getattr(fleetprof, name)
        if inspect.isclass(value) and issubclass(value, pydantic.BaseModel):
            schema = value.model_json_schema(by_alias=False)
            inside = fields(schema, schema.get("$defs"))
        elif inspect.isclass(value):
            inside = members(value)
        else:
            inside = parameters(value) if callable(value) else []
        yield from under(("python", name), inside)


def commands(command=None, words="fleetprof"):
    command = command or typer.main.get_command(app)
    flags = [flag for each in command.params for flag in (*each.opts, *each.secondary_opts)]
    yield from under(("command", words), ((flag,) for flag in flags if flag.startswith("-")))
    for name, below in getattr(command, "commands", {}).items():
        yield from commands(below, f"{words} {name}")


def routes():
    document = create_app(Services(ApiSettings(redis_url="unix:///unused"))).openapi()
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            route = f"{method.upper()} {re.sub(r'{[^}]*}', '*', path)}"
            if not INTERNAL_ROUTES.fullmatch(route):
                yield from under(
                    ("route", route), _of_operation(operation, document["components"]["schemas"])
                )


def _of_operation(operation, definitions):
    for parameter in operation.get("parameters", []):
        if parameter["in"] != "path":
            yield from under((parameter["name"],), fields(parameter["schema"], definitions))
    replies = [("reply", reply) for status, reply in operation["responses"].items() if status.startswith("2")]
    for side, message in [("body", operation.get("requestBody", {})), *replies]:
        for content in message.get("content", {}).values():
            yield from ((side, *name) for name in fields(content.get("schema", {}), definitions))


def webhook():
    schema = Message.model_json_schema()
    yield from (("webhook", *name) for name in fields(schema, schema["$defs"]))


def grpc_call():
    """The one call that users may make themselves. They may have compiled in its numbers and types."""
    for service in reporter_pb2.DESCRIPTOR.services_by_name.values():
        if method := service.methods_by_name.get("GetProfilingStats"):
            yield ("grpc", service.full_name, method.name)
            for message in (method.input_type, method.output_type):
                for field in message.fields:
                    yield ("grpc", message.name, f"{field.name} (number {field.number}, type {field.type})")


def formats():
    for name, format in FORMATS.items():
        yield from under(("format", name), ((extension,) for extension in format.extensions))


def settings():
    for program, cls in SETTINGS.items():
        for field in cls.model_fields:
            variable = f"{cls.model_config['env_prefix']}{field}".upper()
            yield from under(("setting", program, flag_of(field)), [(variable,)])


def variables():
    """Those that are not settings have no table, so they are found as strings in the source."""
    for root in ("orchestrator", "workers"):
        for file in (TREE / root).rglob("*.py"):
            yield from (("variable", name) for name in re.findall(r'"(FLEETPROF_[A-Z_]+)"', file.read_text()))


def metrics():
    queue, store = (
        cls.model_construct(**dict.fromkeys(cls.model_fields, 0)) for cls in (QueueHealth, StoreHealth)
    )
    health = Health.model_construct(
        status="ok", problems=[], apis=[], workers=[], agents=[], queue=queue, store=store
    )
    yield from (("metric", name) for name in re.findall(r"# TYPE (\w+)", prometheus.render(health).decode()))


def codes():
    for kind in ("Error", "Warning", "Finding", "Health"):
        yield from (("code", kind.lower(), code.value) for code in getattr(code_tables, f"{kind}Code"))


def programs():
    scripts = tomllib.loads((TREE / "pyproject.toml").read_text())["project"]["scripts"]
    for program, entry_point in scripts.items():
        module = entry_point.partition(":")[0].replace(".", "/")
        (source,) = TREE.glob(f"*/{module}.py")
        flags = re.findall(r'add_argument\(\s*"(--[\w-]+)"', source.read_text())
        yield from under(("program", program), ((flag,) for flag in flags))
    for root, pattern in (("orchestrator", "*"), ("workers", "*"), (".", "benchmarks")):
        for file in (TREE / root).glob(f"{pattern}/**/*.py"):
            if file.stem == "__main__" or '__name__ == "__main__"' in file.read_text():
                module = ".".join(file.relative_to(TREE / root).with_suffix("").parts)
                yield ("program", f"python -m {module.removesuffix('.__main__')}")
