import json

from hypothesis import given

from fleetprof.profile.model import Frame
from unit.formats.profiles import idle, profiles, render, seeded, shop


def test_structure():
    file = json.loads(render("speedscope", shop()))
    assert file["$schema"] == "https://www.speedscope.app/file-format-schema.json"
    assert file["shared"]["frames"][2] == {"name": "dedupe", "file": "/srv/shop/pricing.py", "line": 7}
    assert file["profiles"][file["activeProfileIndex"]] == {
        "type": "sampled",
        "name": "MainThread (42), pid 42 on web-1",
        "unit": "seconds",
        "startValue": 0,
        "endValue": 0.7,
        "samples": [[0, 1, 2], [0, 1], [0, 1, 2]],
        "weights": [0.4, 0.1, 0.2],
    }


def test_an_idle_profile_has_one_empty_profile():
    (only,) = json.loads(render("speedscope", idle()))["profiles"]
    assert (only["type"], only["samples"], only["weights"], only["endValue"]) == ("sampled", [], [], 0)


@seeded
@given(profiles())
def test_round_trip_keeps_threads_order_and_weights(profile):
    file = json.loads(render("speedscope", profile))
    frames = [Frame(frame["name"], frame["file"], frame["line"]) for frame in file["shared"]["frames"]]
    read = [
        [
            ([frames[i] for i in stack], weight)
            for stack, weight in zip(each["samples"], each["weights"], strict=True)
        ]
        for each in file["profiles"]
        if each["samples"]
    ]
    assert read == [
        [(profile.frames_of(run.stack), run.weight) for run in thread.runs]
        for _, thread in profile.threads()
        if thread.runs
    ]
    assert {each["unit"] for each in file["profiles"]} == {profile.unit.replace("threads", "none")}
