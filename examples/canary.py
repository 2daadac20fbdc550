"""Gates a release: profiles the canary beside the stable workers, and fails unless it is no slower.

    python canary.py track=stable track=canary --seconds 30

Workers get their `track` from their node's --label, or from FLEETPROF_LABELS. Both must get similar traffic.
"""

import argparse
import sys

from fleetprof import Client, FleetprofError

EXIT_STATUS = {"pass": 0, "regressed": 4}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("stable", metavar="STABLE_KEY=VALUE")
    parser.add_argument("canary", metavar="CANARY_KEY=VALUE")
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--max-regression", type=float, default=5, metavar="POINTS")
    arguments = parser.parse_args()

    with Client() as client:
        # Both are submitted before either is waited for, so that they see the same minute of traffic.
        stable, canary = (
            client.submit_batch("cpu", labels={key: value}, sample=20, duration=arguments.seconds)
            for key, _, value in (arguments.stable.partition("="), arguments.canary.partition("="))
        )
        diff = client.diff(stable, canary, max_regression=arguments.max_regression)
        print(f"{diff.verdict}: {diff.detail}")
        print("The red and blue flame graph is in", client.save_diff(stable, canary, "canary.html"))
    return EXIT_STATUS.get(diff.verdict, 1)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except FleetprofError as error:
        sys.exit(str(error))
