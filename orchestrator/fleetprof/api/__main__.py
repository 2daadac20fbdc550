from fleetprof.api.main import main

main()
