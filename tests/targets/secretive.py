"""Has made-up secrets wherever a profile can find text. Each contains `c4nary` or RANDOM."""

import asyncio
import ctypes
import subprocess
import sys
import threading
import time

RANDOM = "q7Zp2LxV9mKd4RtY8wNc3HsB"
PR_SET_NAME = 15

setattr(sys.modules[__name__], RANDOM, type(RANDOM, (), {})())
vars(globals()[RANDOM]).update(held=bytes(5_000_000))
exec(compile(f"def {RANDOM}_wait(): time.sleep(600)", "https://bob:c4nary@example.com/a.py", "exec"))


def work(password, settings):
    while True:
        time.sleep(0.01), "db://bob:c4nary@host"
        threading.Thread(target=bytearray, args=(100_000,), name="brief token=c4nary").start()


def native():
    ctypes.CDLL(None).prctl(PR_SET_NAME, b"pw=c4nary")
    globals()[f"{RANDOM}_wait"]()


async def main():
    task = asyncio.create_task(asyncio.sleep(600), name=f"fetch {RANDOM} https://bob:c4nary@example.com")
    print("ready", flush=True)
    await task


child = subprocess.Popen(["sh", "-c", "read line", "--dbpass", "c4nary"], stdin=subprocess.PIPE)
threading.Thread(target=work, args=("c4nary", {"api_key": "c4nary"}), name="poll token=c4nary1").start()
threading.Thread(target=native, name="poll token=c4nary2").start()
asyncio.run(main())
