"""The list of names that a release's user docs show, and the upgrade steps that let one go.

At each release, add its names to the list with: PYTHONPATH=tests python -m support.released_names
"""

import re
from pathlib import Path

from support.surface import TREE, surface

LIST = Path(__file__).parents[1] / "unit/public_surface.txt"
SEPARATOR = " > "
# A step may also mention a name that stays, so it counts only if it says that something went.
REMOVAL = re.compile(r"\b(gone|remove[sd]|dropped|rename[sd]|replace[sd]|no longer)\b", re.IGNORECASE)


def released():
    return {tuple(line.split(SEPARATOR)) for line in LIST.read_text().splitlines()}


def code_in(markdown):
    """The text of every code block and code span."""
    return [block or span for block, span in re.findall(r"(?s)```\w*\n(.*?)```|`([^`]+)`", markdown)]


def spelling(name):
    """A pattern for the last part of a name, as docs write it."""
    kind, word = name[0], name[-1].partition(" (")[0].strip('"')
    if kind == "route" and len(name) == 2:
        # Docs often leave out the method and the prefix, and write a path's parameter in several ways.
        word = word.split()[1].removeprefix("/api/v1")
        return re.escape(word).replace(r"\*", r"[^/\s]+") + r"(?![\w/])"
    if kind == "command" and len(name) == 2:
        word = word.split()[-1]
    # HTTP headers have any case.
    pattern = f"(?i:{word})" if kind == "route" and "-" in word else re.escape(word)
    return rf"(?<![\w-]){pattern}(?![\w-])"


def documented(names):
    """Those that the user docs show as code. A word counts for every owner that has a member of that name."""
    pages = [TREE / "README.md", *(page for page in TREE.glob("docs/*.md") if page.name != "development.md")]
    sections = [section for page in pages for section in page.read_text().split("\n## ")]
    everywhere = "\n".join(code for section in sections for code in code_in(section))
    # The rest of the gRPC call is between our own parts, and shares its names with the HTTP API.
    of_grpc = "\n".join(
        code for section in sections if "reporter_pb2" in section for code in code_in(section)
    )
    shown = {
        name for name in names if re.search(spelling(name), of_grpc if name[0] == "grpc" else everywhere)
    }
    # The docs declare all of `fleetprof.__all__` public, and list some routes only as a family.
    shown |= {name for name in names if name[0] in ("python", "route") and len(name) == 2}
    return shown | {name[:length] for name in shown for length in range(2, len(name))} & names


def removal_steps(changelog):
    sections = re.findall(r"(?ms)^#+ Upgrading\b.*?\n(.*?)(?=^#|\Z)", changelog)
    return [step for section in sections for step in re.split(r"(?m)^- ", section) if REMOVAL.search(step)]


def gone_without_a_step(promised, today, changelog):
    spans = [code for step in removal_steps(changelog) for code in code_in(step)]
    gone = promised - today
    # What belonged to a command, a route or a class went with it, and needs no step of its own.
    outermost = [name for name in gone if not any(name[:length] in gone for length in range(len(name)))]
    unnamed = [name for name in outermost if not any(re.search(spelling(name), span) for span in spans)]
    return sorted(SEPARATOR.join(name) for name in unnamed)


if __name__ == "__main__":
    today = surface()
    # An earlier release's name stays promised, even if the docs no longer show it.
    names = documented(today) | (released() & today)
    LIST.write_text("".join(f"{SEPARATOR.join(name)}\n" for name in sorted(names)))
