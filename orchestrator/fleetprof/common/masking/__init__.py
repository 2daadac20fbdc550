"""The one mask for text that comes from a target or a selector. It errs towards hiding, in linear time."""
