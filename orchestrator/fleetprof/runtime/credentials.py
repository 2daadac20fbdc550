"""Making tokens, and the hashes under which they are stored."""

import hashlib
import secrets


def new_secret() -> str:
    # The prefix keeps a token from starting with a dash, and lets secret scanners recognise it.
    return "fp_" + secrets.token_urlsafe(32)


def digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
