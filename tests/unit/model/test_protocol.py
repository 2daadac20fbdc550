import hashlib

from fleetprof.model.nodes import Registration
from fleetprof.model.options import CaptureOptions
from fleetprof.model.protocol import PROTOCOL
from fleetprof.model.recorders import Assignments
from fleetprof.store.stored_record import Outcome, Spec
from fleetprof_protos.v1 import reporter_pb2


def field_names(model):
    schema = model.model_json_schema()
    return sorted(
        name for each in [schema, *schema.get("$defs", {}).values()] for name in each.get("properties", ())
    )


def test_the_number_changes_with_what_the_parts_tell_each_other():
    """A part would silently drop a field that it doesn't know. Raise `PROTOCOL`, and update both values."""
    messages = reporter_pb2.DESCRIPTOR.message_types_by_name.values()
    names = sorted(f"{field.full_name}={field.number}" for message in messages for field in message.fields)
    for model in (Registration, Assignments, CaptureOptions, Spec, Outcome):
        names += field_names(model)

    assert (PROTOCOL, hashlib.sha256(" ".join(names).encode()).hexdigest()[:12]) == (5, "679ac0728677")
