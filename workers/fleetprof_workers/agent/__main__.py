from fleetprof_workers.agent.main import main

main()
