"""What a rule is given."""

from collections.abc import Sequence
from typing import NamedTuple

from fleetprof.model.summary import ApplicationFunction, TopFunction
from fleetprof.profile.model import Profile
from fleetprof.profile.summary.next_steps import NextSteps
from fleetprof.profile.tasks.groups import Tasks


class Context(NamedTuple):
    profile: Profile
    top: Sequence[TopFunction]
    application: Sequence[ApplicationFunction]
    commands: NextSteps
    tasks: Tasks
