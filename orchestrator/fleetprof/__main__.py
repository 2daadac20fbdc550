from fleetprof.cli.main import main

main()
