import pytest

from fleetprof_workers.probe.process.ranks import rank_of


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("RANK=3 WORLD_SIZE=8", ("3", "8")),
        ("SLURM_PROCID=3 SLURM_NTASKS=16 SLURM_STEP_NUM_TASKS=8", ("3", "8")),
        ("OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=8", ("3", "8")),
        ("PMI_RANK=3 PMI_SIZE=8", ("3", "8")),
        ("HOROVOD_RANK=3 HOROVOD_SIZE=8", ("3", "8")),
        # `srun torchrun`: Slurm counts the launchers, and not the ranks.
        ("SLURM_PROCID=1 SLURM_NTASKS=2 RANK=11", ("11", "")),
        ("SLURM_PROCID=0 SLURM_NTASKS=8 ENVIRONMENT=BATCH", None),
        ("SLURM_PROCID=0 SLURM_NTASKS=8 ENVIRONMENT=BATCH SLURM_STEP_ID=0", ("0", "8")),
        ("RANK=first WORLD_SIZE=8", None),
    ],
)
def test_the_innermost_launcher_gives_the_rank_and_the_size(variables, expected):
    rank = rank_of(dict(pair.split("=") for pair in variables.split()))
    assert (rank and (rank.number, rank.world_size)) == expected
