#!/usr/bin/env bash
# Starts Ray on the job's nodes and runs a sweep. Submitting it again resumes.
#   sbatch cluster/slurm.sh SWEEP --data DATA --out STUDY
# Activate the environment first. Data and study must be on a shared file system.
#SBATCH --job-name=cxr
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --gpus-per-node=2
#SBATCH --mem=64G
#SBATCH --time=12:00:00
set -euo pipefail

fail() {
  echo "$1" >&2
  exit 1
}

start=(ray start --block --num-cpus="$SLURM_CPUS_PER_TASK")

# Ray sees the whole node's memory, so tell it the job's share. Slurm counts in MiB.
store=1024
reserve=4096 # for the object store, Ray's own processes and the driver
per_cpus=$((${SLURM_MEM_PER_CPU:-0} * SLURM_CPUS_PER_TASK))
per_gpus=$((${SLURM_MEM_PER_GPU:-0} * ${SLURM_GPUS_ON_NODE:-0}))
memory=${SLURM_MEM_PER_NODE:-$((per_gpus ? per_gpus : per_cpus))}
start+=(--object-store-memory=$((store << 20)))
if ((memory > 0)); then # --mem=0 asks for the whole node
  ((memory > reserve)) || fail "Ray and the driver take $reserve MiB of $memory. Raise --mem."
  start+=(--memory=$(((memory - reserve) << 20)))
fi

RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0

steps=()
on_node() {
  # Since Slurm 22.05, srun need not inherit --cpus-per-task from the job.
  srun --overlap --export=ALL --nodes=1 --ntasks=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    --nodelist="$1" "${@:2}" &
  steps+=($!)
}

wait_for_nodes() {
  local joined='import sys, ray
ray.init(logging_level="ERROR")
sys.exit(sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[1]))'
  until timeout 120 python -c "$joined" "${#steps[@]}"; do
    for step in "${steps[@]}"; do
      kill -0 "$step" 2>/dev/null || fail "Ray ended on a node. Its output is above."
    done
    ((SECONDS < 600)) || fail "Ray's nodes did not all reach $RAY_ADDRESS in 10 minutes."
    sleep 2
  done
}

# This file in the head's home folder keeps it from probing for cloud metadata.
home=$(mktemp -d)
trap 'kill "${steps[@]}" 2>/dev/null || true; rm -rf "$home"' EXIT
echo '{}' >"$home/ray_bootstrap_config.yaml"
# Python looks under the home folder for what `pip install --user` installed.
user_base=$(python -c 'import site; print(site.getuserbase())')

head=$SLURMD_NODENAME # this node, because that folder may be local to it
port=$((20000 + SLURM_JOB_ID % 10000))
on_node "$head" env HOME="$home" ORCHESTRATOR_REAL_HOME="$HOME" PYTHONUSERBASE="$user_base" \
  "${start[@]}" --head --port="$port" --include-dashboard=false
export RAY_ADDRESS=$head:$port
wait_for_nodes # a worker gives up on a head that is slow to start

nodes=$(scontrol show hostnames "$SLURM_JOB_NODELIST")
for node in $nodes; do
  [[ $node == "$head" ]] || on_node "$node" "${start[@]}" --address="$RAY_ADDRESS"
done
wait_for_nodes

orchestrator run "$@"
