#!/usr/bin/env bash
# Starts Ray on a Slurm job's nodes, and gives it one command of the twin. See docs/cluster.md.
#
#   sbatch --nodes 4 deploy/twin.sbatch run study.yaml --out runs/study
#
# `twin`, `ray` and their `python` must be on the PATH, at the same place on every node.
#
#SBATCH --job-name=twin
#SBATCH --exclusive
#SBATCH --mem=0
# The job outlives a failed node, as the run does.
#SBATCH --no-kill
# A minute before the time limit, the twin is stopped so that it can be resumed.
#SBATCH --signal=B:TERM@60
set -euo pipefail

export RAY_USAGE_STATS_ENABLED=0 RAY_AUTH_MODE=token
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN

address_of() { python -c 'import socket, sys; print(socket.gethostbyname(sys.argv[1]))' "$1"; }

steps=()
trap 'kill "${steps[@]}" 2>/dev/null || true' EXIT
start_ray() {
    srun --nodes=1 --ntasks=1 --nodelist="$1" --cpu-bind=none \
        ray start --block --node-ip-address="$(address_of "$1")" "${@:2}" &
    steps+=($!)
}

# Slurm runs this script on one of the nodes. That one is the head, and writes the results.
head="$(address_of "$SLURMD_NODENAME"):6379"
start_ray "$SLURMD_NODENAME" --head --port=6379 --include-dashboard=false
for node in $(scontrol show hostnames "$SLURM_JOB_NODELIST"); do
    [[ $node == "$SLURMD_NODENAME" ]] || start_ray "$node" --address="$head"
done

# A run takes the nodes that are there when it starts, so wait for them all.
python - "$head" "$SLURM_JOB_NUM_NODES" <<'PYTHON'
import sys, time
from actors import ClusterError, joined_ray

head, count, deadline_s = sys.argv[1], int(sys.argv[2]), time.monotonic() + 300
while time.monotonic() < deadline_s:
    try:
        with joined_ray(head):
            import ray

            if (joined := sum(node["Alive"] for node in ray.nodes())) >= count:
                sys.exit()
        reason = f"{joined} of {count} nodes have joined"
    except ClusterError as error:
        reason = str(error)
    time.sleep(2)
sys.exit(f"Ray did not start within 300 s: {reason}")
PYTHON

twin "$@" --ray "$head" &
twin=$!
trap 'kill "$twin"; wait "$twin" || exit' TERM INT
wait "$twin"
