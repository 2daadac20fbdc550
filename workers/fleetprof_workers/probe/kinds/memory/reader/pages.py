"""Renders memray's own HTML pages: the flame graph and the table."""

import codecs
from collections.abc import Sequence
from typing import Any

import jinja2
from memray import FileReader
from memray.reporters.flamegraph import FlameGraphReporter
from memray.reporters.table import TableReporter
from memray.reporters.templates import get_render_environment

REPORTERS: dict[str, Any] = {"FLAMEGRAPH_FD": FlameGraphReporter, "TABLE_FD": TableReporter}


def load_templates() -> None:
    """Loads them into memory, because their files can't be read from the sandbox."""
    environment = get_render_environment()
    loader = environment.loader
    assert loader
    names = environment.list_templates(extensions=["html", "css", "js"])
    texts = {name: loader.get_source(environment, name)[0] for name in names}
    environment.loader = jinja2.DictLoader(texts)
    # memray's `include_file` would keep using the original loader.
    environment.globals["include_file"] = texts.__getitem__
    # Jinja would import it on first use.
    codecs.lookup("unicode-escape")


def write_page(reporter: Any, fd: int, reader: FileReader, records: Sequence[Any], **options: bool) -> None:
    report = reporter.from_snapshot(
        records,
        memory_records=tuple(reader.get_memory_snapshots()),
        native_traces=options["native"],
        merge_threads=True,
        inverted=False,
        # Otherwise memray quotes a line from every file that the capture names.
        confidential_files="all",
    )
    with open(fd, "w", encoding="utf-8", errors="replace", closefd=False) as file:
        report.render(
            outfile=file,
            metadata=reader.metadata,
            show_memory_leaks=options["leaks"],
            merge_threads=True,
            inverted=False,
            no_web=True,
        )
