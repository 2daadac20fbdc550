"""Debian's Slurm in a sandbox, with each node on a host of its own."""

import subprocess

from support.sandbox import require_debian
from support.waiting import wait_for

# Without cgroups, which would be the machine's own. The nodes claim more cores than there are.
_SETTINGS = """
ClusterName=test
SlurmctldHost=localhost
SlurmUser=root
StateSaveLocation=/run/slurm/state
SlurmdSpoolDir=/run/slurm/%n
SlurmdPidFile=/run/slurm/%n.pid
SlurmctldPidFile=/run/slurm/controller.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
MpiDefault=none
MailProg=/bin/true
PartitionName=all Nodes=ALL Default=YES State=UP
"""
_MUNGE = """
mkdir -p /run/munge /run/slurm/state /var/lib/munge
head -c 128 /dev/urandom >/run/munge/key; chmod 600 /run/munge/key
exec munged --foreground --force --key-file=/run/munge/key --seed-file=/run/munge/seed
"""


def start_slurm(sandbox, names):
    require_debian("sbin/slurmctld", "sbin/slurmd", "bin/srun", "sbin/munged")
    nodes = [
        f"NodeName={name} NodeAddr=127.0.0.1 Port={7000 + number} CPUs=10 RealMemory=100\n"
        for number, name in enumerate(names)
    ]
    sandbox.write("/etc/slurm/slurm.conf", "".join(nodes) + _SETTINGS)
    sandbox.run("mkdir", "-p", *(f"/run/slurm/{name}" for name in names))
    hosts = {name: sandbox.add_host(name) for name in names}
    with open(sandbox.folder / "slurm.log", "wb") as log:
        options = {"env": sandbox.environment, "stdout": log, "stderr": subprocess.STDOUT}
        sandbox.start("sh", "-ec", _MUNGE, **options)
        wait_for(sandbox.path("/run/munge/munge.socket.2").exists, "munged")
        sandbox.start("slurmctld", "-D", **options)
        for name, host in hosts.items():
            host.start("slurmd", "-D", "-N", name, **options)
    idle = ["sinfo", "--noheader", "--states=idle", "--format=%D"]
    wait_for(lambda: sandbox.run(*idle, check=False).stdout.strip() == str(len(names)), "the nodes", 60, 0.3)
    return hosts
