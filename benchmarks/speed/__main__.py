"""Run `python -m benchmarks.speed [NAME...]` as root, from the checkout. Exits with 1 on a missed goal."""

import sys

from benchmarks.speed import dispatching, fairness, latency, scale, submitting
from benchmarks.speed.rig import print_rows

MEASURES = {
    measure.__name__: measure
    for measure in (
        latency.dump,
        latency.profile,
        latency.stuck_rank,
        latency.overlap,
        submitting.submits,
        dispatching.dispatches,
        dispatching.fan_out,
        dispatching.in_flight,
        scale.batch,
        scale.history,
        submitting.long_polls,
        fairness.beside_a_batch,
        fairness.beside_renders,
        latency.idle_agent,
    )
}


def main() -> int:
    if unknown := set(sys.argv[1:]) - set(MEASURES):
        sys.exit(f"There is no {', '.join(unknown)}. Choose from: {', '.join(MEASURES)}.")
    return print_rows(row for name in sys.argv[1:] or MEASURES for row in MEASURES[name]())


sys.exit(main())
