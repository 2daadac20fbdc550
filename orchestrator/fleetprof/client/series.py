"""A series of captures of the same processes, which shows whether their stacks move. Not public yet."""

from collections.abc import Callable
from dataclasses import dataclass

from fleetprof.client import flows
from fleetprof.client.api import Api, Flow, Sleep
from fleetprof.client.flows import Json


@dataclass
class Series:
    collection: str
    body: Json
    count: int
    interval: float
    # Gets the warnings from drawing the sample, such as a node that didn't answer.
    on_warnings: Callable[[list[Json]], None]
    _submitted: int = 0

    def submit_next(self, api: Api, previous: Json | None) -> Flow[Json | None]:
        """Waits for the previous capture to end. Returns None if it was the last, failed or was cancelled."""
        if previous:
            previous = yield from flows.until_final(api, previous)
            if previous["status"] != "finished" or self._submitted == self.count:
                return None
            yield Sleep(self.interval)
        elif self.count > 1 and self.body.get("sample"):
            yield from self._draw_sample(api)
        self._submitted += 1
        return (yield from flows.submit(api, self.collection, self.body))

    def _draw_sample(self, api: Api) -> Flow[None]:
        """The API draws a new sample for each request, so draw one here and name its targets."""
        drawn = yield from flows.submit(api, "batches", {**self.body, "dry_run": True})
        if drawn["items"]:
            self.on_warnings(drawn["warnings"])
            targets = [
                {key: item[key] for key in ("node_id", "pid", "process_key")} for item in drawn["items"]
            ]
            self.body = {**self.body, "selector": None, "sample": None, "targets": targets}
