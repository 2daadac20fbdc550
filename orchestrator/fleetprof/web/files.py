"""The served files: those under static/, the viewer, the generated tables, and the HTML document."""

import gzip
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import PurePosixPath

from fleetprof.viewer import assets as viewer
from fleetprof.web.tables import tables_module

_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml", ".html": "text/html"}


@dataclass(frozen=True)
class File:
    plain: bytes
    gzipped: bytes
    media_type: str
    etag: str


def _file(name: str, text: str) -> File:
    plain = text.encode()
    etag = f'W/"{hashlib.sha256(plain).hexdigest()[:20]}"'
    return File(plain, gzip.compress(plain, mtime=0), _MEDIA_TYPES[PurePosixPath(name).suffix], etag)


def _sources(folder: Traversable, prefix: str = "") -> Iterator[tuple[str, str]]:
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.is_dir():
            yield from _sources(entry, f"{prefix}{entry.name}/")
        elif PurePosixPath(entry.name).suffix in _MEDIA_TYPES:
            yield prefix + entry.name, entry.read_text(encoding="utf-8")


@cache
def static_files() -> dict[str, File]:
    """Keyed by path under /static. Requests are looked up here, so they never reach the file system."""
    sources = dict(_sources(files("fleetprof.web") / "static"))
    styles = [sources.pop(name) for name in list(sources) if name.endswith(".css")]
    # One request for all styles, with the viewer's first so that the pages' own override them.
    sources["styles.css"] = "\n".join([viewer.stylesheet(), *styles])
    sources.update(_sources(files("fleetprof.viewer") / "scripts", "viewer/scripts/"))
    del sources["viewer/scripts/page.js"]  # Only a saved file runs it.
    sources["lib/tables.js"] = tables_module()
    return {name: _file(name, text) for name, text in sources.items()}


@cache
def document(depth: int) -> File:
    """The document for a URL `depth` folders deep. Its links are relative, so a proxy may add a prefix."""
    # Preloading fetches the modules in parallel, instead of one import at a time.
    modules = [name for name in static_files() if name.endswith(".js")]
    links = "\n".join(f'<link rel="modulepreload" href="static/{name}">' for name in modules)
    template = (files("fleetprof.web") / "document.html").read_text(encoding="utf-8")
    text = template.format(base="../" * depth or "./", links=links)
    return _file("document.html", text)
