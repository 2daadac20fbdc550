"""Calls that tear a stack which is read while it changes: `tangled.py MODE`.

A function that is named left_... or right_... runs only below others of its side. It prints the stacks that
it can have, without <module>, `main` and the digits in names.
"""

import itertools
import json
import random
import sys
import time


def left_leaf():
    pass


def right_leaf():
    pass


def left_call():
    left_leaf()


def right_call():
    right_leaf()


def right_alone():
    pass


def shared(function):
    function()


def left_shared():
    shared(left_leaf)


def right_shared():
    shared(right_leaf)


def left_raise():
    raise KeyError


def left_catch():
    try:  # noqa: SIM105
        left_raise()
    except KeyError:
        pass


def left_items():
    while True:
        yield left_leaf()


def left_next(items=left_items()):  # noqa: B008
    next(items)


def right_key(_):
    right_leaf()
    return 0


def right_sort():
    sorted((1, 2), key=right_key)


def burn(seconds):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


def make(side, number):
    scope = {"burn": burn}
    # With a file name, nothing but its short life tells this code from a module's.
    exec(compile(f"def {side}_made{number}():\n burn({LIFETIME})", "made.py", "exec"), scope)
    return scope.popitem()[1]


def left_fresh():
    make("left", next(NUMBERS))()


def right_fresh():
    make("right", next(NUMBERS))()


def main(functions):
    # Not in strict turns, or each address would keep to one side.
    for function in itertools.cycle(random.Random(1).choices(functions, k=1009)):
        function()


if sys.argv[1] == "short":
    stacks = [
        "left_call left_leaf",
        "right_call right_leaf",
        "right_alone",
        "left_shared shared left_leaf",
        "right_shared shared right_leaf",
        "left_catch left_raise",
        "left_next left_items left_leaf",
        "right_sort right_key right_leaf",
    ]
else:
    # Functions are compiled, called once and freed. With `twins`, their names repeat.
    LIFETIME, NUMBERS = (
        float(sys.argv[2]),
        itertools.repeat(0) if sys.argv[1] == "twins" else itertools.count(),
    )
    stacks = [
        f"{side}_fresh {rest}"
        for side in ("left", "right")
        for rest in (f"{side}_made burn", "make <module>")
    ]
print(json.dumps(stacks), flush=True)
main([globals()[stack.split()[0]] for stack in stacks])
