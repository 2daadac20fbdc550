#!/usr/bin/env bash
# Runs one node's part of a training job with an agent beside it, without root, so that a hang can be investigated.
#
# On the login node, with a folder that all nodes share:
#   export FLEETPROF_DATA_DIR=~/fleetprof
#   fleetprof up --no-agent --host 0.0.0.0 --insecure
# In the job, once for each node:
#   srun --ntasks-per-node=1 training-node.sh torchrun --nproc-per-node 8 train.py
# When it hangs:
#   fleetprof stacks --label role=training-rank --repeat 3
#
# --insecure sends tokens in the clear. Where others can listen on the cluster's network, use TLS instead.
set -euo pipefail

fleetprof-agent --join "${FLEETPROF_DATA_DIR:?}/client.json" --host "${FLEETPROF_HOST:-0.0.0.0}" --insecure --log-level warning &
agent=$!
trap 'kill "$agent" 2>/dev/null; wait "$agent" || true' EXIT

fleetprof exec -- "$@"
