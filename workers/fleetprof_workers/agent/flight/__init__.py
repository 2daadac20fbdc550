"""The flight recorder: it keeps the recent past of chosen processes in memory, until somebody asks."""
