from pydantic import TypeAdapter

from fleetprof.model.base import Labels
from fleetprof_workers.probe.process.labels import parse_labels, with_node_labels


def test_declared_labels_leave_out_what_is_malformed_or_reserved():
    assert parse_labels("a=1, b = x=y ,,=2,c,k8s_pod=theirs,\x1b=3") == {"a": "1", "b": "x=y"}


def test_a_process_cannot_replace_or_crowd_out_the_nodes_labels():
    labels = with_node_labels({"env": "dev", **{f"k{n}": "v" * 999 for n in range(99)}}, {"env": "prod"})

    assert labels["env"] == "prod"
    assert TypeAdapter(Labels).validate_python(labels) == labels
