"""The entry point. It imports little, so that an early Ctrl-C gives no traceback."""


def main() -> None:
    try:
        from fleetprof.cli.app import run

        run()
    except KeyboardInterrupt:
        raise SystemExit(130) from None
