"""Fetches stored results, and has them rendered or compared outside the event loop."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from fleetprof.api.results.batch_merges import BatchMerges, PackedMerge
from fleetprof.api.results.lanes import Lanes
from fleetprof.api.results.stored_result import PackedResult, evicted, open_result, require_result
from fleetprof.formats.catalog import DIFF_RENDERERS
from fleetprof.model.formats import FORMATS
from fleetprof.rendering.compare import compare
from fleetprof.rendering.render import attachment_of, check_attachment, check_format, render
from fleetprof.rendering.view import ResultView
from fleetprof.store.batches import Batches
from fleetprof.store.records import Records
from fleetprof.store.stored_record import StoredRecord

Source = PackedResult | PackedMerge
_WHOLE = ResultView()


class Rendered(NamedTuple):
    body: bytes
    media_type: str
    file_name: str


class Renderer:
    def __init__(self, records: Records, batches: Batches) -> None:
        self._records = records
        self._lanes = Lanes()
        self._merges = BatchMerges(batches, self._lanes)

    def close(self) -> None:
        self._lanes.close()

    async def render(self, record: StoredRecord, format: str, view: ResultView = _WHOLE) -> Rendered:
        check_format(format, FORMATS)
        chosen = FORMATS[format]
        if chosen.attachment:
            body = await self._attachment(record, format, view)
        else:
            body = await self._run(partial(render, record.shown(), format, view), record)
        return Rendered(body, chosen.media_type, f"{record.spec.kind}-{record.id}{chosen.extension}")

    async def compare(
        self,
        base: StoredRecord,
        new: StoredRecord,
        max_regression: float,
        format: str,
        app: Sequence[str] = (),
    ) -> Rendered:
        check_format(format, DIFF_RENDERERS)
        chosen = FORMATS[format]
        work = partial(compare, base.id, new.id, max_regression, format, app)
        name = f"diff-{base.id[:8]}-{new.id[:8]}{chosen.extension}"
        return Rendered(await self._run(work, base, new), chosen.media_type, name)

    async def _run(self, work: Callable[[Iterable[Source]], bytes], *records: StoredRecord) -> bytes:
        # All are fetched first: a merge needs a place in a lane, so work that holds one mustn't wait for it.
        sources = [await self._source(record) for record in records]
        return await self._lanes.run(work, _each(sources))

    async def _attachment(self, record: StoredRecord, format: str, view: ResultView) -> bytes:
        check_attachment(record.shown(), format, view)
        # Unpacking releases the GIL.
        return await asyncio.to_thread(attachment_of, open_result(*await self._fetch(record)), format)

    async def _fetch(self, record: StoredRecord) -> PackedResult:
        require_result(record)
        packed = await self._records.result(record.id)
        if packed is None:
            raise evicted()
        return PackedResult(record, packed)

    async def _source(self, record: StoredRecord) -> Source:
        if record.type == "profile":
            return await self._fetch(record)
        require_result(record)
        return await self._merges.of(record)


async def _each(sources: list[Source]) -> AsyncIterator[Source]:
    for source in sources:
        yield source
