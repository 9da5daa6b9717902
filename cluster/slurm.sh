#!/usr/bin/env bash
# Starts Ray on the job's nodes and runs a sweep. Submitting it again resumes.
#   sbatch cluster/slurm.sh SWEEP --data DATA --out STUDY
# Activate the environment first. Data and study must be on a shared file system.
#SBATCH --job-name=cxr
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --gpus-per-node=2
#SBATCH --time=12:00:00
set -euo pipefail

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
port=$((20000 + SLURM_JOB_ID % 10000))
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0

# This file in the head's home folder keeps it from probing for cloud metadata.
home=$(mktemp -d)
echo '{}' >"$home/ray_bootstrap_config.yaml"

start=(ray start --block --num-cpus="$SLURM_CPUS_PER_TASK")
srun --overlap --nodes=1 --ntasks=1 --nodelist="${nodes[0]}" \
  env HOME="$home" ORCHESTRATOR_REAL_HOME="$HOME" \
  "${start[@]}" --head --port="$port" --include-dashboard=false &
export RAY_ADDRESS=${nodes[0]}:$port
for node in "${nodes[@]:1}"; do
  srun --overlap --nodes=1 --ntasks=1 --nodelist="$node" "${start[@]}" --address="$RAY_ADDRESS" &
done

timeout 300 python - "${#nodes[@]}" <<'PYTHON'
import sys, time, ray
ray.init()
while sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[1]):
    time.sleep(1)
PYTHON

# Slurm ends the Ray steps when this returns.
orchestrator run "$@"
