"""The subprogram that parses a capture file.

The file is untrusted: the target wrote it, it names libraries for memray to open, and memray parses it in
C++. So this program first imports all that it needs, then becomes the target's user in the target's file
system, and only then opens the file.
"""
