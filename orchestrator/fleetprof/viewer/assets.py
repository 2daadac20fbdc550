"""The viewer's ES modules and style sheets, as the web pages serve them and as a saved file inlines them."""

import posixpath
import re
from functools import cache
from importlib.resources import files

_STYLESHEETS = ("theme", "base", "heading", "graph", "timeline", "table", "dumps", "diff", "narrow")
_IMPORT = re.compile(r'^import (?:\* as )?(\w+|\{[\w\s,]+\}) from "([^"]+)";', re.MULTILINE)
_EXPORT = re.compile(r"^export (?=(?:function|const|class) (\w+))", re.MULTILINE)


def read(path: str) -> str:
    return (files("fleetprof.viewer") / path).read_text(encoding="utf-8")


@cache
def linked_script(entry: str) -> str:
    """A module and all that it imports as one script, in which `modules[PATH]` has each one's exports.

    Inline modules can't import each other, and an import map would need `data:` in the page's policy. So the
    viewer keeps to the forms of `import` and `export` that the patterns above match, with no import cycles.
    """
    linked: dict[str, str] = {}

    def link(path: str) -> str:
        def binding(found: re.Match[str]) -> str:
            imported = posixpath.normpath(posixpath.join(posixpath.dirname(path), found[2]))
            return f"const {found[1]} = {link(imported)};"

        if path not in linked:
            source = _IMPORT.sub(binding, read(f"scripts/{path}"))
            body = f"{_EXPORT.sub('', source)}return {{ {', '.join(_EXPORT.findall(source))} }};"
            linked[path] = f'modules["{path}"] = (() => {{\n{body}\n}})();\n'
        return f'modules["{path}"]'

    link(entry)
    return '"use strict";\nconst modules = {};\n' + "".join(linked.values())


@cache
def stylesheet() -> str:
    """Affects only the element that the viewer is mounted in."""
    return "\n".join(read(f"styles/{name}.css") for name in _STYLESHEETS)
