"""The code that runs inside the target, on a thread of its own.

The agent never imports these files. It sends their text, which runs in one shared namespace, and must work on
Python 3.9.
"""
