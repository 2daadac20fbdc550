# Lets the agent take memory profiles, which inject code into their targets.
#   docker compose -f docker-compose.yml -f deploy/compose.memory.yml up --build --detach --wait
services:
  agent:
    # gdb writes to the target's memory, and a capture is read as the target's user.
    cap_add: [SYS_ADMIN, SYS_CHROOT, DAC_OVERRIDE, SETUID, SETGID, KILL]
    environment:
      FLEETPROF_ALLOW_MEMORY: "true"
