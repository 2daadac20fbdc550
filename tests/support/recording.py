"""A recorder on a real service, and processes that only it selects."""

import subprocess
import uuid

from support.processes import read_line
from support.waiting import wait_for


class Recorded:
    def __init__(self, service, processes):
        self.service, self.processes, self.name = service, processes, uuid.uuid4().hex

    def add_recorder(self, **options):
        with self.service.client() as client:
            client.add_recorder(self.name, match=self.name, **options)
        return self

    def start(self, *arguments, **options):
        return self.processes.target("on_command", self.name, *arguments, stdin=subprocess.PIPE, **options)

    def listed(self):
        return {
            p["pid"]: p
            for p in self.service.http.get("/processes", params={"match": self.name}).json()["items"]
        }

    def wait(self, *pids, seconds=1.0):
        """Until each has been recorded for so long."""

        def is_done():
            listed = self.listed()
            return all((listed.get(pid, {}).get("recorded_seconds") or 0) >= seconds for pid in pids)

        wait_for(is_done, "the recording", 30 + seconds, pause=0.1)

    def run_until_sampled(self, process, function):
        """On crowded cores, one slow tick can use up the recorder's budget for the whole of a short run."""

        def has_cpu_samples():
            run(process, function)
            id = self.service.capture(kind="cpu", pid=process.pid, last=60)["profiling_id"]
            return self.service.summary(id, focus=function)["samples"]

        wait_for(has_cpu_samples, f"a CPU sample of {function}")

    def state(self):
        return self.service.http.get(f"/recorders/{self.name}").json()["state"]

    def deaths(self):
        records = self.service.http.get("/profiles", params={"tag": f"recorder={self.name}"}).json()["items"]
        return {record["pid"]: record for record in records}

    def last_words(self, pid):
        record = wait_for(lambda: self.deaths().get(pid), "the last words", pause=0.1)
        record = self.service.final(record["profiling_id"])
        assert record["status"] == "finished", record
        return record, self.service.summary(record["profiling_id"])


def tell(process, function):
    process.stdin.write(f"{function}\n".encode())


def run(process, function):
    tell(process, function)
    assert read_line(process) == "done"
