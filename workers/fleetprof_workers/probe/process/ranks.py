"""A process's rank in a distributed job, from the variables that its launcher sets."""

import re
from collections.abc import Mapping
from typing import NamedTuple

# Each rank variable, with those for the number of ranks. Launchers nest, as in `srun torchrun`, so the
# innermost comes first.
_LAUNCHERS = {
    "RANK": ("WORLD_SIZE",),
    "HOROVOD_RANK": ("HOROVOD_SIZE", "WORLD_SIZE"),
    "OMPI_COMM_WORLD_RANK": ("OMPI_COMM_WORLD_SIZE", "WORLD_SIZE"),
    "PMI_RANK": ("PMI_SIZE", "WORLD_SIZE"),
    "SLURM_PROCID": ("SLURM_STEP_NUM_TASKS", "WORLD_SIZE", "SLURM_NTASKS"),
}
VARIABLES = (
    *_LAUNCHERS,
    *{name for names in _LAUNCHERS.values() for name in names},
    "ENVIRONMENT",
    "SLURM_STEP_ID",
)
NUMBER = re.compile(r"[0-9]{1,20}")


class Rank(NamedTuple):
    variable: str
    number: str
    # Empty if the launcher doesn't say.
    world_size: str


def rank_of(variables: Mapping[str, str]) -> Rank | None:
    numbers = {name: value for name, value in variables.items() if NUMBER.fullmatch(value)}
    # sbatch gives its script the variables of task 0, though only `srun` starts tasks.
    if variables.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in variables:
        numbers.pop("SLURM_PROCID", None)
    for variable, sizes in _LAUNCHERS.items():
        if variable in numbers:
            return Rank(variable, numbers[variable], next((numbers[n] for n in sizes if n in numbers), ""))
    return None
