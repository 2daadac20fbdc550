"""Small helpers for every part: text, amounts, errors. Nothing here imports the rest of fleetprof."""
