"""The renderers, one file for each format in `fleetprof.model.formats`. `catalog` finds them."""
