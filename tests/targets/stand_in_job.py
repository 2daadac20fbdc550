"""Starts ranks on the stand-in of support/training.py. Each argument is the code of one rank."""

import subprocess
import sys
import time

if sys.argv[1] != "--rank":
    size = str(len(sys.argv) - 1)
    ranks = [
        subprocess.Popen([sys.executable, __file__, "--rank", str(rank), size, code], stdout=subprocess.PIPE)
        for rank, code in enumerate(sys.argv[1:])
    ]
    for each in ranks:
        each.stdout.readline()
    print("ready", flush=True)
    ranks[0].wait()

import torch
from torch.autograd import backward
from torch.distributed import distributed_c10d as dist
from torch.nn.modules.module import _call_impl
from torch.optim.sgd import step


def read_shard():
    print("ready", flush=True)
    time.sleep(600)


def train():
    print("ready", flush=True)
    while True:
        for _ in range(2):
            _call_impl(0.02)
            backward(0.04)
        step(0.04)


def main(rank, size, code):
    if "libtorch_python" in vars(torch):
        dist.init_process_group(rank, size)
    eval(code, globals() | {"groups": [dist.new_group(each) for each in ([0, 1], [1, 2]) if size > 2]})


main(int(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
