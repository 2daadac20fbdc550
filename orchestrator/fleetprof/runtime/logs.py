"""The log of the API, the worker and the agent: one line for each event, as text or JSON."""

import json
import logging
from datetime import UTC, datetime

from fleetprof.common.masking.text import mask
from fleetprof.common.text import printable


class _Formatter(logging.Formatter):
    def __init__(self, program: str, as_json: bool) -> None:
        super().__init__()
        self._program = program
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "service": self._program,
            "message": mask(record.getMessage()),
        }
        context = {key: vars(record)[key] for key in ("profiling_id", "batch_id") if vars(record).get(key)}
        trace = mask(self.formatException(record.exc_info)) if record.exc_info else ""
        if self._as_json:
            return json.dumps({**fields, **context, **({"exception": trace} if trace else {})})
        line = " ".join([*fields.values(), *(f"{key}={value}" for key, value in context.items())])
        return f"{printable(line)}\n{trace}".rstrip()


def set_up_logging(program: str, level: str, *, as_json: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(program, as_json))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    for package in ("fleetprof", "fleetprof_workers"):
        logging.getLogger(package).setLevel(level.upper())
