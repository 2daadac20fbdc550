"""Reads suspended asyncio tasks and greenlets, without stopping any thread.

Their frames change only when they run. So a batch of them is read twice, and one that differs is read again.
`reader.TaskReader` reads them, and `snapshot.take_snapshot` adds what they wait for.
"""
