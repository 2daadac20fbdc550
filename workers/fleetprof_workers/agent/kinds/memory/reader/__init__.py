"""The program that reads a capture file.

The target wrote that file. It names libraries for memray to open, and memray parses it in C++. So this
loads all that it will need, becomes the target's user in the target's file system, and only then looks at it.
"""
