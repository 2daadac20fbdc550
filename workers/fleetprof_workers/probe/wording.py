"""An agent's operator and a user of the command line need different words, and have different remedies."""


class Audience:
    # It is the same for the whole process, and set as that starts.
    runs_agent = True


def worded(for_agent: str, direct: str = "") -> str:
    return for_agent if Audience.runs_agent else direct


def profiler() -> str:
    """Who reads the target, inside a sentence."""
    return worded("the agent", "fleetprof")


def the_profiler() -> str:
    """The same, at the start of a sentence."""
    return worded("The agent", "fleetprof")
