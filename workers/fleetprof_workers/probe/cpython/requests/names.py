"""A request's name: its method and its route's template. Without one, the path's values are replaced."""

import re
from functools import lru_cache

from fleetprof.common.text import shorten
from fleetprof_workers.probe.cpython.requests.reader import RequestFacts

_MAX_LENGTH, _MAX_SEGMENTS, _MAX_ROUTES = 200, 8, 1000
_METHOD = re.compile(r"[A-Z]{3,12}")
# Django's `(?P<name>...)` and `<int:name>`, Flask's `<int(min=1):name>`, and Starlette's `{name:int}`.
_PARAMETER = re.compile(
    r"\(\?P<(\w+)>(?:[^()\\]|\\.|\([^()]*\))*\)|<(?:[^<>]*:)?(\w+)>|\{(\w+)(?::[^{}]*)?\}"
)
_PLACEHOLDER = re.compile(r"\{\w+\}")
_WORD = re.compile(r"[a-z]{1,16}(?:[-_][a-z]{1,16})?|v\d{1,2}")
_PREFIX = re.compile(r"api|rest|internal|admin|public|v\d{1,2}")
# After a path's first word, these are taken to be fixed. Any other word may be a user's or a file's name.
_COMMON_WORDS = frozenset(
    """
    add all batch cancel check comments count create delete detail details download edit events export files
    health history import info items jobs list live login logout me messages metrics new orders profile query
    ready refresh report reports run search settings start stats status stop stream summary sync token update
    upload users
    """.split()  # noqa: SIM905
)


class RequestNames:
    """A framework finds the route only part of the way through a request. Other samples of that request get
    their route from those that have been seen.
    """

    def __init__(self) -> None:
        # By name: its pattern of paths, and its view.
        self._routes: dict[str, tuple[re.Pattern[str], str]] = {}
        self.has_router = False

    def learn(self, facts: RequestFacts) -> None:
        self.has_router |= facts.has_router or facts.route is not None
        if facts.route is not None and facts.mounted_at is None and len(self._routes) < _MAX_ROUTES:
            name = _routed_name(facts)
            if name not in self._routes:
                pattern = "[^/]+".join(map(re.escape, _PLACEHOLDER.split(name)))
                self._routes[name] = re.compile(pattern), facts.view

    def name_of(self, facts: RequestFacts) -> tuple[str, str]:
        """Its name and its view. Call `learn` first."""
        if facts.name:
            return shorten(facts.name, _MAX_LENGTH), ""
        if facts.route is None:
            if seen := self._seen_route(facts):
                return seen
            shape = _without_values(facts.path, trusts_first_word=not self.has_router)
            return f"{_method(facts)} {shape}", ""
        name = _routed_name(facts)
        inner = facts.mounted_at is not None and self._seen_route(facts, name.rpartition("{")[0])
        return inner or (name, facts.view)

    def _seen_route(self, facts: RequestFacts, prefix: str = "") -> tuple[str, str] | None:
        line = f"{_method(facts)} {facts.path}"
        matches = [
            (name, view)
            for name, (pattern, view) in self._routes.items()
            if name.startswith(prefix) and pattern.fullmatch(line)
        ]
        return min(matches, key=lambda match: match[0].count("{"), default=None)


def _method(facts: RequestFacts) -> str:
    return facts.method if _METHOD.fullmatch(facts.method) else "OTHER"


def _routed_name(facts: RequestFacts) -> str:
    template = _template(facts.route or "")
    if facts.route_values is not None:
        # A mounted application's routes lack their prefix.
        path = facts.path if facts.mounted_at is None else f"{facts.mounted_at}/"
        own_segments = template.count("/") + sum(value.count("/") for value in facts.route_values)
        prefix = path.split("/")[1:-own_segments][:_MAX_SEGMENTS]
        is_fixed = (_WORD.fullmatch(each) and each not in facts.route_values for each in prefix)
        template = (
            "".join(f"/{each if fixed else '{id}'}" for each, fixed in zip(prefix, is_fixed, strict=True))
            + template
        )
    return shorten(f"{_method(facts)} {template}", _MAX_LENGTH)


@lru_cache(maxsize=_MAX_ROUTES)
def _template(route: str) -> str:
    template = _PARAMETER.sub(lambda found: "{" + found[found.lastindex or 0] + "}", route)
    template = template.removeprefix("^").removesuffix("$").removesuffix("\\Z").replace("/?", "/")
    return "/" + re.sub(r"\\(\W)", r"\1", template).removeprefix("/")


def _without_values(path: str, *, trusts_first_word: bool) -> str:
    segments, is_leading = [], trusts_first_word
    for segment in path.split("/")[1 : _MAX_SEGMENTS + 1]:
        is_prefix = _PREFIX.fullmatch(segment)
        is_fixed = (
            not segment or is_prefix or segment in _COMMON_WORDS or (is_leading and _WORD.fullmatch(segment))
        )
        segments.append(segment if is_fixed else "{id}")
        is_leading &= bool(is_prefix)
    return "/" + "/".join(segments)
