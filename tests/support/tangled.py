"""Judges the stacks of tests/targets/tangled.py."""

import json
import re

from fleetprof_workers.probe.cpython.stacks import SHORT_CALLS


def names_of(functions):
    return tuple(re.sub(r"\d", "", function) for function in functions)


def is_cut(stack):
    return stack[-1] == SHORT_CALLS[0]


def impossible(stacks, target):
    """Each is from `names_of`, outermost first. It may end early, but has no gap and no wrong caller."""
    whole = [("<module>", "main", *text.split()) for text in json.loads(target.ready)]
    starts = {stack[:depth] for stack in whole for depth in range(1, len(stack) + 1)}
    return [stack for stack in stacks if (stack[:-1] if is_cut(stack) else stack) not in starts]
