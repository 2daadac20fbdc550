"""What runs inside the target, on a thread of its own.

The agent never imports these files. Their text is sent, runs in one namespace, and must suit Python 3.9.
"""
