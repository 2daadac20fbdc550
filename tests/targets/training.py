"""Jobs on real PyTorch, for torchrun. Arguments: a mode and, for those that train, a step's seconds.

A rank that trains prints the seconds of its step's phases, by its own timers.
"""

import json
import os
import sys
import time
from collections import Counter
from contextlib import contextmanager

import torch
import torch.distributed as dist

mode, seconds = sys.argv[1], float(sys.argv[2]) if sys.argv[2:] else 0.2
dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
timers, value = Counter(), torch.ones(4)


def ready():
    if rank == 0:
        print("ready", flush=True)


@contextmanager
def timed(phase):
    began = time.monotonic()
    yield
    timers[phase] += time.monotonic() - began


class Slow(torch.autograd.Function):
    @staticmethod
    def forward(context, batch):
        time.sleep(0.2 * seconds)
        return batch.clone()

    @staticmethod
    def backward(context, gradient):
        with timed("backward"):
            time.sleep(0.3 * seconds)
        return gradient


class Model(torch.nn.Linear):
    def forward(self, batch):
        return Slow.apply(super().forward(batch))


class Examples(torch.utils.data.IterableDataset):
    def __iter__(self):
        while True:
            time.sleep((0.8 if mode == "slow-data" and rank == 1 else 0.35) * seconds)
            yield torch.ones(4)


class Optimizer(torch.optim.SGD):
    def step(self):
        time.sleep(0.15 * seconds)


def train():
    if mode == "fsdp":
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        model = fully_shard(torch.nn.Sequential(Model(4, 4)), mesh=init_device_mesh("cpu", (size,)))
    else:
        model = torch.nn.parallel.DistributedDataParallel(Model(4, 4))
    optimizer, batches = Optimizer(model.parameters()), iter(torch.utils.data.DataLoader(Examples()))
    for step in range(10**9):
        with timed("data"):
            batch = next(batches)
        with timed("forward"):
            loss = model(batch).sum()
        with timed("backward and waiting"):
            loss.backward()
        with timed("optimizer"):
            optimizer.step()
        if step == 1:
            ready()
            timers.clear()
        elif step > 1 and (path := os.environ.get("TIMERS")):
            with open(f"{path}.{rank}", "a") as file:
                print(json.dumps({phase: total / (step - 1) for phase, total in timers.items()}), file=file)


def load_next():
    time.sleep(10**6)


def pipeline():
    ready()
    while True:
        if rank:
            dist.recv(value, rank - 1)
        load_next() if mode == "stuck-stage" and rank == 1 else time.sleep(seconds / size)
        if rank < size - 1:
            dist.send(value, rank + 1)
            dist.recv(value, rank + 1)
        if rank:
            dist.send(value, rank - 1)


def subgroups():
    own = [dist.new_group(ranks) for ranks in ([0, 1], [2, 3])][rank // 2]
    other = dist.new_group([0, 1, 2, 3])
    ready()
    while True:
        time.sleep(seconds * (rank % 2))
        dist.all_reduce(value, group=other if mode == "wrong-group" and rank == 3 else own)
        if mode == "wrong-group":
            dist.barrier()


{"pipeline": pipeline, "stuck-stage": pipeline, "subgroups": subgroups, "wrong-group": subgroups}.get(
    mode, train
)()
