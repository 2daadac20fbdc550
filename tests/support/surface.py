"""The public surface, a line for each thing that a user's program can depend on.

python tests/support/surface.py > tests/unit/public_surface.txt
"""

import inspect
import re
from importlib import metadata
from pathlib import Path

import pydantic
import typer

import fleetprof
from fleetprof.api.http.app import create_app
from fleetprof.api.services import Services
from fleetprof.api.settings import ApiSettings
from fleetprof.cli.app import app
from fleetprof.client.jobs import Handle
from fleetprof.runtime.settings import flag_of
from fleetprof_protos.v1 import reporter_pb2
from fleetprof_workers.agent.settings import AgentSettings
from fleetprof_workers.dispatcher.settings import WorkerSettings

SETTINGS = {
    "fleetprof-api": ApiSettings,
    "fleetprof-worker": WorkerSettings,
    "fleetprof-agent": AgentSettings,
}


def parameters(function):
    for position, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
        if parameter.kind is parameter.VAR_KEYWORD and hasattr(parameter.annotation, "__args__"):
            yield from parameter.annotation.__args__[0].__annotations__
        elif name != "self":
            default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
            yield name + default + ("" if parameter.kind is parameter.KEYWORD_ONLY else f" at {position}")


def python():
    for name in fleetprof.__all__:
        value = getattr(fleetprof, name)
        yield f"python {name}"
        if inspect.isclass(value) and issubclass(value, pydantic.BaseModel):
            yield from (f"python {name}.{field}" for field in value.model_fields)
        elif inspect.isclass(value):
            for member, attribute in inspect.getmembers(value):
                # Jobs and batches come from a client, so only clients and errors are made by hand.
                made_by_hand = member == "__init__" and not issubclass(value, Handle)
                if made_by_hand or not (member.startswith("_") or hasattr(OSError, member)):
                    arguments = ", ".join(parameters(attribute)) if inspect.isfunction(attribute) else None
                    yield f"python {name}.{member}" + ("" if arguments is None else f"({arguments})")
        elif callable(value):
            yield f"python {name}({', '.join(parameters(value))})"


def commands(command, path="fleetprof"):
    words = [word for parameter in command.params for word in (*parameter.opts, *parameter.secondary_opts)]
    yield " ".join(["command", path, ":", *sorted(words)]).rstrip()
    for name, below in getattr(command, "commands", {}).items():
        yield from commands(below, f"{path} {name}")


def http():
    services = Services(ApiSettings(redis_url="unix:///unused"))
    schema = create_app(services).openapi()
    for path, operations in schema["paths"].items():
        for method, operation in operations.items():
            names = sorted(parameter["name"] for parameter in operation.get("parameters", []))
            yield " ".join(["route", method.upper(), path, ":", *names]).rstrip()
    for name, model in schema["components"]["schemas"].items():
        yield " ".join(["schema", name, ":", *sorted(model.get("properties", []))]).rstrip()


def protos():
    descriptor = reporter_pb2.DESCRIPTOR
    for message in descriptor.message_types_by_name.values():
        yield from (f"proto {field.full_name} = {field.number} type {field.type}" for field in message.fields)
    for service in descriptor.services_by_name.values():
        yield from (f"rpc {method.full_name}" for method in service.methods)


def metrics():
    """From their documented names, which a test of /metrics holds to the real ones."""
    page = (Path(__file__).parents[2] / "docs/monitoring.md").read_text()
    yield from (f"metric {name}" for name in re.findall(r"`(fleetprof_[a-z_]+)", page))


def surface():
    programs = [entry.name for entry in metadata.distribution("fleetprof").entry_points]
    settings = [
        f"setting {name} {flag_of(field)}" for name, cls in SETTINGS.items() for field in cls.model_fields
    ]
    found = [*python(), *commands(typer.main.get_command(app)), *http(), *protos(), *metrics(), *settings]
    return sorted({*found, *(f"program {name}" for name in programs)})


if __name__ == "__main__":
    print("\n".join(surface()))
