"""Suspended asyncio tasks and greenlets: what each stack waits for, and their groups over a batch."""
