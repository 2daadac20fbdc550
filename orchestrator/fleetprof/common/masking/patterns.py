"""Compiles the mask's patterns. Their possessive repeats, such as `a*+`, keep them quick on hostile text."""

import re
import sys

if sys.version_info >= (3, 11):
    compile_pattern = re.compile
else:
    # The probe also runs on Python 3.10, which lacks such repeats. There, `a*+` becomes `(?=(a*))\1`.
    # That is done on the parsed pattern, so that the new groups can have numbers after all others.
    import sre_compile
    import sre_parse
    from sre_constants import ASSERT, GROUPREF, LITERAL, SUBPATTERN

    _TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]])*\]|([*+?}])\+", re.DOTALL)
    _MARKER = "\U0010ffff"

    def compile_pattern(pattern: str, flags: int = 0) -> re.Pattern[str]:
        marked = _TOKEN.sub(lambda token: token[1] + _MARKER if token[1] else token[0], pattern)
        parsed = sre_parse.parse(marked, flags)
        _replace_markers(parsed)
        return sre_compile.compile(parsed, flags)

    def _replace_markers(node: object) -> None:
        if isinstance(node, list | tuple | sre_parse.SubPattern):
            for child in node:
                _replace_markers(child)
        if isinstance(node, sre_parse.SubPattern):
            for index in (i for i, item in enumerate(node) if item == (LITERAL, ord(_MARKER))):
                repeat, group = node[index - 1 : index], node.state.opengroup()
                node.state.closegroup(group, repeat)
                ahead = sre_parse.SubPattern(node.state, [(SUBPATTERN, (group, 0, 0, repeat))])
                node[index - 1], node[index] = (ASSERT, (1, ahead)), (GROUPREF, group)
