"""The entry point. It imports little, so that an early Ctrl-C gives no traceback."""

import gc
import sys


def main() -> None:
    # Most commands spend their time importing, which makes many objects and almost no garbage.
    gc.set_threshold(100_000)
    # httpx imports its own command line, with click and pygments, unless that import fails.
    sys.modules["httpx._main"] = None  # type: ignore[assignment]
    try:
        from fleetprof.cli.app import run

        run()
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    finally:
        # Skips the full collections that Python runs at exit.
        gc.freeze()
