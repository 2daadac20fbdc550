import json

from fleetprof.common.source_paths import is_application
from fleetprof_workers.probe.samplers.pyspy.output import parse_dump, parse_recording

# Outermost first.
FRAMES = [
    ("squeeze", "/srv/app.py", 3),
    ("0x7f034aa0527c", "/lib/libz.so.1", 0),
    ("0x7f034aa03a26", "/lib/libz.so.1", 0),
    ("0x7f034ad8bb20", "/lib/libc.so.6", 0),
]
NAMES = ["squeeze", "<unnamed code in libz.so.1>", "<unnamed code in libc.so.6>"]


def test_a_recordings_addresses_add_up_by_library():
    document = {
        "shared": {"frames": [dict(zip(("name", "file", "line"), frame, strict=True)) for frame in FRAMES]},
        "profiles": [{"name": 'Thread 7 "main"', "samples": [[0, 1, 2, 3], [0, 1], [0, 2]]}],
    }
    recording = parse_recording(json.dumps(document).encode(), "")

    samples = [[recording.frames[index].function for index in each] for each in recording.threads[0].samples]
    assert samples == [NAMES, NAMES[:2], NAMES[:2]]


def test_so_do_a_dumps_and_its_locals_stay_with_their_frame():
    frames = [{"name": name, "filename": file, "line": line, "locals": None} for name, file, line in FRAMES]
    frames[0]["locals"] = [{"name": "level", "repr": "9"}]
    thread = {"os_thread_id": 7, "thread_id": 1, "thread_name": "", "active": True, "owns_gil": False}
    (dumped,) = parse_dump(json.dumps([{**thread, "frames": frames[::-1]}]).encode())

    assert [frame.function for frame in dumped.frames] == NAMES
    assert dumped.locals == [{"level": "9"}, {}, {}]


def test_code_in_no_library_is_not_the_applications():
    frames = [{"name": "0x7f034aa0527c", "file": "?", "line": 0}]
    (frame,) = parse_recording(json.dumps({"shared": {"frames": frames}, "profiles": []}).encode(), "").frames

    assert (frame.function, is_application(frame.file)) == ("<unnamed code in no library>", False)
