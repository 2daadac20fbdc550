"""The exports, one file per format. `registry` lists them; clients import only `names` and `wording`."""
