"""The formats of a diff, one file each."""
