import json

from support.pythons import python_of


def start_zoo(processes, build, depth=5000):
    """The process, and its own view: each thread's id and frames, innermost first, by the thread's name."""
    target = processes.target("stack_zoo", depth, python=python_of(build), wait=False)
    with open(target.stdout.fileno(), closefd=False) as output:
        return target, json.loads(output.readline())
