"""The ways to start a probe without a service: here, or with the user's ssh, kubectl, docker or Slurm."""
