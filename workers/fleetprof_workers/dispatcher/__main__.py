from fleetprof_workers.dispatcher.main import main

main()
