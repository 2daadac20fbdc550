"""Every Python's saved memory decodes to what its target said of itself. None of them need be installed."""

import pytest

from fleetprof_workers.probe.cpython.identify import find_runtime
from fleetprof_workers.probe.cpython.layout import UnknownInterpreter, version_text
from fleetprof_workers.probe.cpython.memory import BadRead
from fleetprof_workers.probe.cpython.running_stacks import RunningStacks
from fleetprof_workers.probe.cpython.stacks import StackReader
from fleetprof_workers.probe.cpython.tasks.reader import TaskReader
from support.images import ARM64, IMAGES, PAGE, image_of, tasks_in, threads_in
from support.stack_zoo import check_locals


def as_lists(frames):
    return [list(frame) for frame in frames]


@pytest.mark.parametrize("build", IMAGES)
def test_the_version_and_the_build(build):
    image = image_of("stack_zoo", build)
    layout = find_runtime(image, image.symbols).objects.layout

    assert version_text(layout.version).rpartition(".")[0] + "t" * layout.free_threaded == build.removesuffix(
        ARM64
    )


@pytest.mark.parametrize("build", IMAGES)
def test_threads_with_their_names_ids_stacks_and_locals(build):
    image = image_of("stack_zoo", build)
    threads = threads_in(image, image.symbols)
    main = threads.pop("MainThread")

    assert [function for function, _, _ in main["stack"]] == ["<module>", "wait"]
    assert {
        name: [each["id"], as_lists(each["stack"][::-1])] for name, each in threads.items()
    } == image.own_view
    check_locals(threads["locals"]["locals"]["with_locals"])


@pytest.mark.parametrize("build", IMAGES)
def test_tasks_with_their_names_waits_holders_and_locals(build):
    image = image_of("task_zoo", build)
    snapshot = tasks_in(image, image.symbols)
    groups = snapshot["groups"]

    def outermost(group):
        return group["frames"][0][0]

    chains = [as_lists(group["frames"][::-1]) for group in groups for _ in range(group["count"])]
    assert (sorted(chains), snapshot["changed"], snapshot["not_shown"]) == (sorted(image.own_view), 0, [])
    assert {"in Python", "größe 🔥", "on another loop"} < {
        name for group in groups for name in group["names"]
    }
    awaited = {outermost(group): group["awaits"][0][1] for group in groups if group["awaits"]}
    assert awaited == {"gathers": 3, "groups": 2, "awaits_one": 1, "waits": 1}
    assert [(outermost(group), group["deadlocked"]) for group in groups if group["deadlocked"]] == [
        ("transfer", 2)
    ]
    (limited,) = [group for group in groups if group["lock"] == "Semaphore"]
    assert [(groups[index]["frames"][-1][0], count) for index, count in limited["holders"]] == [("sleep", 2)]
    assert limited["locals"][0]["password"] == '"hunter2"'


def test_a_chain_is_not_followed_through_a_frame_that_its_coroutine_has_left(monkeypatch):
    """Before 3.11, a new coroutine can take an old one's address and place, with its frame elsewhere."""
    image = image_of("task_zoo", "3.10")
    runtime = find_runtime(image, image.symbols)
    reader = TaskReader(runtime, image)
    task = next(task for alike in reader.read() for task in alike if len(task.steps) > 1)
    field, frame, elsewhere = task.body + runtime.objects.layout.generator_frame_object, task.frames[0], 2**50
    for page in (frame & -PAGE, (frame & -PAGE) + PAGE):
        image.pages[page + elsewhere] = image.page(page)
    image.put(field, frame + elsewhere)

    def gather(regions, gather=image.gather):
        if max(regions) > elsewhere:
            image.put(field, frame)
        return gather(regions)

    monkeypatch.setattr(image, "gather", gather)
    reader.frames.read_coroutines([task])
    assert task.has_changed
    reader.frames.read_coroutines([task])
    assert not task.has_changed


def hexversion_of(image):
    runtime = find_runtime(image, image.symbols)
    objects = runtime.objects
    names = objects.dict_items(objects.word(runtime.interpreters()[0] + objects.layout.interpreter_sys))
    return objects.find(names, "hexversion") + objects.layout.int_digits


@pytest.mark.parametrize(
    ("version", "reason"),
    [
        (0x030710F0, "older than 3.8"),
        (0x030912F0, "older than 3.8"),
        (0x030800B4, "3.8.0b4, whose memory layout"),
    ],
)
def test_an_old_python_must_agree_with_the_layout_that_led_to_its_version(version, reason):
    image = image_of("stack_zoo", "3.8")
    image.put(hexversion_of(image), version)
    # As in 3.7, whose first field says that it has started.
    image.put(image.symbols("_PyRuntime"), 1)

    with pytest.raises(UnknownInterpreter, match=reason):
        find_runtime(image, image.symbols)


def test_an_old_python_that_is_starting_is_not_refused_for_good():
    image = image_of("stack_zoo", "3.10")
    for offset in range(0, 48, 8):
        image.put(image.symbols("_PyRuntime") + offset, 0)

    with pytest.raises(BadRead, match="starting"):
        find_runtime(image, image.symbols)


def test_a_build_whose_objects_have_a_longer_header_is_refused():
    image = image_of("stack_zoo", "3.12")
    image.put(image.symbols("PyType_Type") + 8, 0)

    with pytest.raises(UnknownInterpreter, match="debug build"):
        find_runtime(image, image.symbols)


@pytest.mark.parametrize("build", ["3.11", "3.12"])
def test_a_call_from_c_that_is_not_filled_in_yet_gives_no_empty_stack(build):
    image = image_of("stack_zoo", build)
    runtime = find_runtime(image, image.symbols)
    reader, state = StackReader(runtime.objects), runtime.thread_states()[0]
    _, _, top_at, outer_at, *_ = reader.words_before_frames(state)
    image.put(top_at, 0)
    image.put(outer_at, 0)

    with pytest.raises(BadRead):
        reader.copy(state)


def test_a_frame_that_is_not_linked_to_its_caller_yet_gives_no_empty_stack():
    image = image_of("stack_zoo", "3.11")
    runtime = find_runtime(image, image.symbols)
    reader, state, layout = StackReader(runtime.objects), runtime.thread_states()[0], runtime.objects.layout
    whole = reader.copy(state)
    frame, code, _ = reader.decode([whole])[0][0]
    image.put(frame + layout.frame_previous, 0)
    image.put(frame + layout.frame_instruction, code.bytecode - 2)
    unlinked = reader.copy(state)
    unlinked.caller = 0

    assert reader.decode([unlinked]) == [None]


def test_code_that_is_replaced_between_the_copies_of_a_running_thread_is_not_named():
    image = image_of("stack_zoo", "3.11")
    runtime = find_runtime(image, image.symbols)
    reader, state = StackReader(runtime.objects), runtime.thread_states()[0]
    running, copy = RunningStacks(reader), reader.copy
    _, innermost, _ = reader.decode([copy(state)])[0][0]

    def copy_and_replace(*arguments, **options):
        taken = copy(*arguments, **options)
        image.put(innermost.address + runtime.objects.layout.code_first_line, 12345)
        return taken

    reader.copy = copy_and_replace
    sample = running.copy(state)

    assert innermost not in [code for _, code, _ in running.decode(sample, set())]
    assert sample.is_cut
