"""The commands in the docs, for tests that run them as they are written."""

import re

from support.containers import ROOT


def code_blocks(title, page="operating.md"):
    """Those of one section, with its subsections, in order."""
    manual = (ROOT / "docs" / page).read_text()
    section = manual.partition(f"\n## {title}\n")[2].partition("\n## ")[0]
    return re.findall(r"(?s)```\w*\n(.*?)```", section)
