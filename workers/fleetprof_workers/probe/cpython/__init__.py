"""Decodes CPython's data structures from the bytes of its memory.

Nothing here touches a process: it takes a `Memory`, so it can be tested and fuzzed on saved snapshots. The
bytes are untrusted and may change between reads, so every length, depth and loop is bounded, and the only
error is `BadRead`. It uses the standard library alone, since the reader processes import it.
"""
