from fleetprof.runtime.start import importing


def start() -> None:
    with importing():
        from fleetprof_workers.agent.main import main
    main()


if __name__ == "__main__":
    start()
