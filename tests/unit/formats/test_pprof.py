"""Reads the export back with Google's protobuf parser, by the field numbers of profile.proto."""

import gzip
from collections import Counter, defaultdict

import pytest
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet
from hypothesis import given

from fleetprof.common.text import printable
from support.profiles import MAIN, build, profiles, render, seeded, shop, weights_by_stack


def fields(message):
    by_number = defaultdict(list)
    parsed = Empty.FromString(message)
    for field in UnknownFieldSet(parsed):
        by_number[field.field_number].append(field.data)
    return by_number


def unpack(packed):
    values, value, shift = [], 0, 0
    for byte in packed:
        value, shift = value | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            values.append(value)
            value = shift = 0
    return values


class Pprof:
    def __init__(self, profile):
        self.top = fields(gzip.decompress(render("pprof", profile)))
        self.strings = [string.decode() for string in self.top[6]]
        self.sample_types = [self.string_pair(value_type) for value_type in self.top[1]]
        functions = {
            function[1][0]: (self.strings[function[2][0]], self.strings[function[4][0]])
            for function in map(fields, self.top[5])
        }
        frames = {}
        for location in map(fields, self.top[4]):
            line = fields(location[4][0])
            frames[location[1][0]] = (*functions[line[1][0]], line[2][0])
        self.samples = [
            (
                tuple(frames[location] for location in reversed(unpack(sample[1][0]))),
                unpack(sample[2][0]),
                dict(map(self.string_pair, sample[3])),
            )
            for sample in map(fields, self.top[2])
        ]

    def string_pair(self, message):
        pair = fields(message)
        return self.strings[pair[1][0]], self.strings[pair[2][0]]


def test_samples_carry_counts_time_and_their_thread():
    pprof = Pprof(shop())
    assert pprof.strings[0] == ""
    assert (pprof.top[10], pprof.top[12]) == ([10**9], [10**7])
    stack, values, labels = pprof.samples[0]
    assert [function for function, _, _ in stack] == ["<module>", "checkout", "dedupe"]
    assert values == [60, 600_000_000]
    assert labels == {"node": "web-1", "pid": "42", "thread": "MainThread", "thread_id": "42"}


@pytest.mark.parametrize(
    ("kind", "sample_types"),
    [
        ("cpu", [("samples", "count"), ("cpu", "nanoseconds")]),
        ("wall", [("samples", "count"), ("wall", "nanoseconds")]),
        ("memory", [("objects", "count"), ("space", "bytes")]),
        ("stacks", [("threads", "count")]),
    ],
)
def test_sample_types(kind, sample_types):
    assert Pprof(build(kind, {"main": [([MAIN], 1, 1)]})).sample_types == sample_types


@seeded
@given(profiles())
def test_round_trip(profile):
    pprof = Pprof(profile)
    weights = Counter()
    for stack, values, _ in pprof.samples:
        assert len(values) == len(pprof.sample_types)
        weights[stack] += values[-1] / (10**9 if profile.unit == "seconds" else 1)
    assert weights == weights_by_stack(profile, lambda f: (printable(f.function), printable(f.file), f.line))
