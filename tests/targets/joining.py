"""Waits for a child that writes much, in the way that its arguments name. Only some of the ways hang."""

import multiprocessing
import subprocess
import sys
import threading
import time

MUCH = b"x" * 1_000_000
FLOOD = ["head", "-c", "1000000", "/dev/zero"]


def produce(results):
    results.put(MUCH)


def produce_many(results):
    while True:
        results.put(MUCH[:10_000])


def consume(results):
    results.get()
    time.sleep(600)


def start(function, *arguments):
    child = multiprocessing.Process(target=function, args=arguments)
    child.start()
    return child


def in_thread(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()


def read_slowly(child):
    child.stdout.read(10)
    time.sleep(600)


def flood(argv=FLOOD):
    return subprocess.Popen(argv, stdout=subprocess.PIPE)


def hangs_in_join(timeout):
    results = multiprocessing.Queue()
    start(produce, results).join(timeout)


def hangs_behind_a_sibling(timeout):
    results = multiprocessing.Queue()
    first = start(produce, results)
    while results.empty():
        time.sleep(0.01)
    start(produce, results).join(timeout)
    first.join()


def hangs_on_a_socket_pair(timeout):
    ours, theirs = multiprocessing.Pipe()
    start(theirs.send, MUCH).join(timeout)
    ours.recv()


def hangs_in_a_pool(_):
    results = multiprocessing.Queue()
    pool = multiprocessing.Pool(2, produce, (results,))
    pool.close()
    pool.join()


def hangs_in_wait(timeout):
    flood().wait(timeout)


def hangs_past_a_shell(timeout):
    flood(["sh", "-c", f"{' '.join(FLOOD)}; true"]).wait(timeout)


def hangs_on_the_other_pipe(_):
    subprocess.Popen(FLOOD, stdout=subprocess.PIPE, stderr=subprocess.PIPE).stderr.read()


def reads_slowly(_):
    read_slowly(flood())


def has_a_slow_thread(timeout):
    child = flood()
    in_thread(read_slowly, child)
    child.wait(timeout)


def waits_in_a_thread(timeout):
    child = flood()
    in_thread(child.wait, timeout)
    read_slowly(child)


def has_a_slow_consumer(timeout):
    results = multiprocessing.Queue()
    start(consume, results)
    start(produce_many, results).join(timeout)


def waits_for_a_slow_child_first(timeout):
    child = flood()
    subprocess.Popen(["sleep", "600"]).wait(timeout)
    child.communicate()


def joins_a_slow_child_first(timeout):
    results = multiprocessing.Queue()
    start(produce, results)
    start(time.sleep, 600).join(timeout)


if __name__ == "__main__":
    way, method, timeout = sys.argv[1:]
    multiprocessing.set_start_method(method)
    print("ready", flush=True)
    globals()[way](float(timeout) or None)
