"""Holds Arrow tables, images and segments of /dev/shm, and forks a child that only reads a long list."""

import mmap
import os
import tempfile
import time

import pyarrow as pa
from PIL import Image

MIB = 2**20
NAMES = [f"{number:0400}" for number in range(120_000)]
if not os.fork():
    sum(map(len, NAMES))
    print(os.getpid(), flush=True)
    time.sleep(600)

TABLES = [pa.table({"x": pa.repeat(number, MIB // 8)}) for number in range(20)]
TABLES += [table.slice(1) for table in TABLES]
IMAGES = [Image.new("RGB", (512, 512), "red") for _ in range(12)]
with tempfile.TemporaryFile(dir="/dev/shm") as file:
    file.truncate(MIB)
    SEGMENTS = [mmap.mmap(file.fileno(), MIB) for _ in range(70)]
print(0, flush=True)
time.sleep(600)
