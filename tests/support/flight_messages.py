"""Messages like those of the flight recorder's reader, for a process with one thread."""

from fleetprof_workers.agent.samplers.builtin.reader.reports import StackNumbers, no_counts


class Messages:
    def __init__(self):
        self._numbers = StackNumbers()

    def at(self, second, frames, *, restarts=False, activity="other"):
        """One second in one stack."""
        if restarts:
            self._numbers.restart()
        runs = [(self._numbers.number(frames), 10, 1.0)]
        thread = {"thread_id": 1, "name": "worker", "runs": runs, "cpu_runs": [], "has_exited": False}
        thread |= {"cpu_seconds": 0.0, "run_queue_seconds": 0.0, "activity": activity, "readings": {}}
        new_frames, new_stacks = self._numbers.take_new()
        return {
            "since": second,
            "until": second + 1,
            "frames": new_frames,
            "stacks": new_stacks,
            "threads": [thread],
            "counts": no_counts() | {"ticks": 10},
            "cpu_seconds": 0.0,
            "rss_bytes": 2**20,
            "end": None,
            "restarts": restarts,
        }
