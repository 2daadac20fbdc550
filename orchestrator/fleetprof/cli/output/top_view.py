"""One screen of `fleetprof top`."""

from datetime import datetime

from rich.text import Text

from fleetprof.common.text import plural, printable, shorten
from fleetprof.formats.shared import wording
from fleetprof.formats.shared.answer import missing
from fleetprof.model.codes import WarningCode
from fleetprof.model.summary import Summary
from fleetprof.profile.frames.location import describe_call, describe_frame

_MAX_REQUESTS, _MAX_WAITS = 8, 4


def top_view(summary: Summary, height: int, width: int) -> Text:
    """Times are in cores, or in threads or tasks for `wall`, so that a quiet moment doesn't read as 100%."""
    elapsed, busy = summary.quality.elapsed or 1.0, wording.busy_total(summary)
    unit = f"busy {summary.quality.subject}" if summary.kind == "wall" else "cores"
    title = wording.title(summary.kind, [(each.node_id, each.pid) for each in summary.processes], 0)
    now = datetime.now().astimezone()
    lines = [
        (f"{now:%H:%M:%S}  {title}: {busy / elapsed:.2f} {unit}, {plural(summary.samples, 'sample')}", "bold")
    ]
    lines += [(each.detail, "red") for each in summary.findings if each.fault][:1]
    lines += [(each.text, "yellow") for each in missing(summary.missing)][:2]
    # A short view seldom has many samples, and the title counts them.
    warnings = {each.code: each.detail for each in summary.warnings if each.code != WarningCode.FEW_SAMPLES}
    lines += [(detail, "yellow") for detail in warnings.values()][:2]

    def table(heading: str, rows: list[tuple[float, str]]) -> None:
        if rows := [(value, text) for value, text in rows if value > 0]:
            lines.extend([("", ""), (f"{unit.split()[-1].upper():>7}  SHARE  {heading}", "bold")])
            lines.extend(
                (f"{value / elapsed:7.2f}  {min(value / busy, 1):5.0%}  {text}", "") for value, text in rows
            )

    if busy:
        requests = summary.requests[:_MAX_REQUESTS]
        places = ["".join(f", most in {part.detail}" for part in each.spends_in[:1]) for each in requests]
        table(
            "REQUEST", [(each.value, each.name + place) for each, place in zip(requests, places, strict=True)]
        )
        table("WAITING FOR", [(each.value, each.detail) for each in summary.waits[:_MAX_WAITS]])
        own = [
            (each.own_value, describe_frame(each) + describe_call(each.spends_in, each.own_value))
            for each in summary.application
        ]
        table("FUNCTION", own or [(each.self_value, describe_frame(each)) for each in summary.top])
    page = Text()
    for text, style in lines[:height]:
        page.append(shorten(printable(text), width) + "\n", style)
    page.rstrip()
    return page
