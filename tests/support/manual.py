"""The commands in docs/operating.md, for tests that run them as they are written."""

import re

from support.containers import ROOT


def code_blocks(title):
    """Those of one section, with its subsections, in order."""
    manual = (ROOT / "docs" / "operating.md").read_text()
    section = manual.partition(f"\n## {title}\n")[2].partition("\n## ")[0]
    return re.findall(r"(?s)```\w*\n(.*?)```", section)
