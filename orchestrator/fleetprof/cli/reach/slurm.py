"""A probe on each node of a Slurm job, as a step of that job."""

import re

from fleetprof.cli.reach import far_python
from fleetprof.cli.reach.host_lists import expand
from fleetprof.cli.reach.route import Route
from fleetprof.cli.reach.tools import not_a_name, output_of, require_tool
from fleetprof.common.errors import ProfilingFailed
from fleetprof.model.codes import ErrorCode
from fleetprof.model.next_step import Option

# A job, a task of an array, or a part of a heterogeneous job.
_JOB = re.compile(r"[0-9]{1,20}(?:[_+][0-9]{1,10})?")
_LIST_JOBS = "`squeue --me` lists your jobs."
# The step shares all that the job has, since the reader borrows its targets' cores. It is no rank of MPI's.
_SRUN = "srun --overlap --whole --nodes=1 --ntasks=1 --cpu-bind=none --mpi=none --quiet --job-name=fleetprof"


def slurm_routes(job: str, python: str | None, *, sudo: bool) -> list[Route]:
    if not _JOB.fullmatch(job):
        raise not_a_name("--slurm", job, "a job's id")
    for program in ("squeue", "srun"):
        require_tool(program, "--slurm")
    listed = output_of(
        ["squeue", "--noheader", "--states=all", f"--jobs={job}", "--format=%A %T %N"], _LIST_JOBS
    )
    rows = [line.split() for line in listed.decode(errors="replace").splitlines() if line.strip()]
    running = {row[0]: row[2] for row in rows if len(row) == 3 and row[1] == "RUNNING"}
    if not running:
        state = f"is {rows[0][1].lower()}" if rows and rows[0][1:] else "is not in the queue"
        raise ProfilingFailed(ErrorCode.NO_MATCH, f"Slurm job {job} {state}, so nothing runs.", _LIST_JOBS)
    routes: dict[str, Route] = {}
    for id, nodes in running.items():
        for node in expand(nodes):
            srun = [*_SRUN.split(), f"--jobid={id}", f"--nodelist={node}", "--chdir=/"]
            options: dict[str, Option] = {"slurm": job, "node": node, "sudo": sudo, "python": python or ""}
            route = Route(
                node,
                [[*srun, *far_python.on_host(python, sudo=sudo)]],
                {name: value for name, value in options.items() if value},
                remedy=f"Check that the job is yours, and that `srun --overlap --jobid={id} true` works.",
            )
            routes.setdefault(node, route).slurm_jobs.add(id)
    return list(routes.values())
