"""A capture without a service, once it has ended. It stands in for the client's `Job` and `Batch`."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self, Unpack, cast

from fleetprof.cli.direct.kept import KeptCapture
from fleetprof.client.errors import invalid_request
from fleetprof.client.options import View, as_list
from fleetprof.client.plain import Json, id_of
from fleetprof.client.saving import write_file
from fleetprof.common.errors import FleetprofError, Notice, ProfilingFailed, RequestRefused
from fleetprof.model.codes import ErrorCode
from fleetprof.model.formats import FORMATS, format_for_path
from fleetprof.model.kinds import Kind
from fleetprof.model.records import BatchRecord, ProfileRecord
from fleetprof.model.summary import Summary
from fleetprof.profile.result import Result
from fleetprof.rendering import render
from fleetprof.rendering.sources import BatchMerger, LoadedResult, ResultSource
from fleetprof.rendering.view import ResultView


class DirectJob:
    def __init__(
        self, capture: KeptCapture, record: Json, load: Callable[[str], bytes] | None = None
    ) -> None:
        """`record` is the capture's own, or a member's. `load` gives the packed result of an id."""
        self._capture, self._json, self._load = capture, record, load or capture.result
        self.is_kept = True

    @property
    def id(self) -> str:
        return id_of(self._json)

    @property
    def record(self) -> ProfileRecord | BatchRecord:
        return (BatchRecord if "counts" in self._json else ProfileRecord).model_validate(self._json)

    @property
    def status(self) -> str:
        return str(self._json["status"])

    @property
    def has_result(self) -> bool:
        return bool(self._json["has_result"])

    def jobs(self) -> list["DirectJob"]:
        return [DirectJob(self._capture, member, self._load) for member in self._capture.members]

    def poll(self, seconds: float) -> None:
        """It has ended."""

    def cancel(self) -> Self:
        return self

    def wait(self) -> Self:
        if error := self.record.error:
            raise ProfilingFailed(**vars(error))
        if not self.has_result:
            raise ProfilingFailed(ErrorCode.NO_RESULT, "The capture was cancelled before it had a result.")
        return self

    def pin(self) -> Self:
        self._whole().pin(pinned=True)
        return self

    def unpin(self) -> Self:
        self._whole().pin(pinned=False)
        return self

    def delete(self) -> None:
        self._whole().delete()

    def _whole(self) -> KeptCapture:
        if self._json is not self._capture.record:
            remedy = f"Give the id of the batch, {id_of(self._capture.record)}."
            raise invalid_request(
                "Without a service, a member is pinned or deleted only with its batch.", remedy
            )
        return self._capture

    def result(self, format: str = "summary", **view: Unpack[View]) -> bytes:
        given: dict[str, Any] = {name: value for name, value in view.items() if value not in (None, [], {})}
        given |= {name: as_list(given[name]) for name in ("thread", "app") if name in given}
        record, chosen = self.wait().record, ResultView(**given)
        try:
            render.check_format(format, FORMATS)
            if FORMATS[format].attachment:
                render.check_attachment(record, format, chosen)
                return render.attachment_of(Result(self._load(self.id)), format)
            return render.render(record, format, chosen, [self.source()], self._capture.reach)
        except FleetprofError as error:
            # As the client raises it, for an error of the API's.
            raise RequestRefused(**vars(error.problem)) from error

    def summary(self, **view: Unpack[View]) -> Summary:
        return Summary.model_validate(json.loads(self.result("summary", **view)))

    def save(self, path: str, format: str | None = None, **view: Unpack[View]) -> Path:
        write_file(Path(path).expanduser(), self.result(format or format_for_path(path), **view))
        return Path(path)

    def page(self) -> Path:
        """Saves it as HTML, beside its results, so that it goes when they do."""
        return self.save(str(self._capture.folder.absolute() / f"{self.id}.html"))

    def source(self) -> ResultSource:
        batch = self.record
        if isinstance(batch, ProfileRecord):
            return LoadedResult(Result(self._load(self.id)).profile())
        merger, failures = BatchMerger(cast(Kind, batch.kind)), []
        for job in self.jobs():
            member = cast(ProfileRecord, job.record)
            key = member.node_id, member.pid
            try:
                merger.add(key, job.wait().source().load({}).profile)
            except FleetprofError as error:
                merger.add_failure(key, member.id, error.problem, member.process, {})
                failures.append(error)
        if len(failures) == batch.total:
            raise failures[0]
        missing = {node_id: Notice(**why) for node_id, why in self._capture.missing_nodes.items()}
        said = {why.detail for why in missing.values()}
        return merger.result(missing, [each for each in batch.warnings if each.detail not in said])
