"""Turning the bytes of a user's file into text."""

import logging
import re

# It warns of replaced characters when a file is merely empty.
logging.getLogger("bs4.dammit").setLevel(logging.ERROR)


def decode(data: bytes) -> tuple[str, bool]:
    """The text, with LF line ends, and whether it was Unicode. If not, non-ASCII characters are a guess."""
    from bs4.dammit import UnicodeDammit

    # A byte order mark wins over these. Statistical detectors are avoided: they misjudge short UTF-8 files.
    result = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252", "latin-1"])
    # Concatenated files have byte order marks in the middle, and old Windows tools end a file with Ctrl-Z.
    text = (result.unicode_markup or "").replace("\ufeff", "").rstrip("\x1a\x00")
    return re.sub(r"\r+\x00?\n|\r", "\n", text), (result.original_encoding or "").startswith("utf")
