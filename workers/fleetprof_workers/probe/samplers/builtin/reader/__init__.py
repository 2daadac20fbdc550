"""The program that reads a target's stacks.

A reader has one thread, because a stopped target must never wait for our GIL. It imports the standard
library alone, to stay small. `messages` is its protocol with the agent.
"""
