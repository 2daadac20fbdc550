import subprocess
from contextlib import closing

import pytest

from fleetprof_workers.probe.cpython.pthreads import kernel_ids
from fleetprof_workers.probe.linux.process_memory import ProcessMemory
from support.processes import read_line, require_program

# Each thread prints its `pthread_t` and its id. The argument is how many the main one starts.
SOURCE = r"""
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>
void *report(void *unused) {
    printf("%lu %ld\n", (unsigned long)pthread_self(), syscall(SYS_gettid));
    fflush(stdout);
    for (;;) pause();
}
int main(int count, char **words) {
    pthread_t thread;
    for (int left = atoi(words[1]); left; left--) pthread_create(&thread, 0, report, 0);
    report(0);
}
"""


@pytest.mark.parametrize("compiler", ["gcc", "musl-gcc"])
def test_each_c_library_gives_the_kernels_id(processes, tmp_path, compiler):
    program = tmp_path / "threads"
    argv = [require_program(compiler), "-pthread", "-xc", "-", "-o", program]
    subprocess.run(argv, input=SOURCE, text=True, check=True)

    # A thread of musl's that is alone links to itself, as all of glibc's do.
    for others in (0, 1, 3):
        target = processes.start([program, others], stdout=subprocess.PIPE, bufsize=0)
        own_view = dict(map(int, read_line(target).split()) for _ in range(others + 1))
        with closing(ProcessMemory(target.pid)) as memory:
            assert kernel_ids(memory, [*own_view, 4096]) == [*own_view.values(), 0]
