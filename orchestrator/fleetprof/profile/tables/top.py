"""A profile's top functions, with their self and total values."""

from collections import defaultdict

from fleetprof.model import summary
from fleetprof.profile.frames.same_code import Function
from fleetprof.profile.meaning.known_frames import roles
from fleetprof.profile.model import Profile
from fleetprof.profile.sums import heaviest


def top_functions(profile: Profile, limit: int | None = None) -> list[summary.TopFunction]:
    """One entry for each function, by self value and then by total."""
    functions = [frame[:2] for frame in profile.frames]
    in_application = [profile.is_application(frame.file) for frame in profile.frames]
    handovers = {index for index, frame in enumerate(profile.frames) if "handover" in roles(frame)}
    totals: dict[Function, float] = defaultdict(float)
    self_lines: dict[Function, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    total_lines: dict[Function, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    callers: dict[Function, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    whole = 0.0

    for stack, _, weight in profile.totals():
        whole += weight
        indexes = profile.stacks[stack]
        # A recursive function counts once in a stack, and its caller is that of its outermost call.
        seen: set[Function] = set()
        caller = None
        for index in indexes:
            function = functions[index]
            if function not in seen:
                seen.add(function)
                totals[function] += weight
                total_lines[function][index] += weight
                if caller is not None:
                    callers[function][caller] += weight
            if in_application[index]:
                caller = index
            elif index in handovers:
                # The application's `main` is not the cause of a server's own overhead.
                caller = None
        self_lines[functions[indexes[-1]]][indexes[-1]] += weight

    own = {function: sum(lines.values()) for function, lines in self_lines.items()}
    ranked = sorted(totals, key=lambda function: (-own.get(function, 0.0), -totals[function], function))

    def entry(function: Function) -> summary.TopFunction:
        self_value = own.get(function, 0.0)
        hottest = profile.frames[heaviest(self_lines.get(function) or total_lines[function])]
        caller = profile.frames[heaviest(callers[function])] if function in callers else None
        return summary.TopFunction(
            **hottest._asdict(),
            self_value=round(self_value, 6),
            total_value=round(totals[function], 6),
            self_share=round(self_value / whole, 6) if whole else 0.0,
            total_share=round(totals[function] / whole, 6) if whole else 0.0,
            application=profile.is_application(function[1]),
            caller=summary.Frame(**caller._asdict()) if caller else None,
        )

    return [entry(function) for function in ranked[:limit]]
