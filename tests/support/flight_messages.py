"""Messages like those of the flight recorder's reader."""

from fleetprof_workers.probe.samplers.builtin.reader.reports import StackNumbers, no_counts


class Messages:
    def __init__(self):
        self._numbers = StackNumbers()

    def at(self, second, frames, *, restarts=False, activity="other", others=()):
        """One second in one stack. `others` are the stacks of further threads."""
        if restarts:
            self._numbers.restart()
        runs = [(self._numbers.number(frames), 10, 1.0)]
        thread = {"thread_id": 1, "name": "worker", "runs": runs, "cpu_runs": [], "has_exited": False}
        thread |= {"cpu_seconds": 0.0, "run_queue_seconds": 0.0, "activity": activity, "readings": {}}
        threads = [thread]
        for number, stack in enumerate(others, 2):
            threads.append(thread | {"thread_id": number, "runs": [(self._numbers.number(stack), 10, 1.0)]})
        new_frames, new_stacks, _ = self._numbers.take_new()
        return {
            "since": second,
            "until": second + 1,
            "frames": new_frames,
            "stacks": new_stacks,
            "threads": threads,
            "counts": no_counts() | {"ticks": 10},
            "cpu_seconds": 0.0,
            "rss_bytes": 2**20,
            "end": None,
            "restarts": restarts,
        }
