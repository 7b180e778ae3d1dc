#!/bin/bash
# Starts Ray on the nodes of an allocation, runs one job, and exits with the code of `farm submit`.
# `farm` and `ray` must be on the PATH of every node.
#
#   sbatch --nodes 4 --gpus-per-node 8 infra/slurm.sbatch nightly.toml --store s3://bucket/farm
#
#SBATCH --job-name=gemm-farm
#SBATCH --exclusive
#SBATCH --time=2:00:00
# A failed node does not end the Slurm job, and a requeued Slurm job resumes its run.
#SBATCH --no-kill
#SBATCH --requeue
#SBATCH --open-mode=append
# Send SIGTERM 120 s before the time limit, so that the submitter can store its rows.
#SBATCH --signal=B:TERM@120
set -euo pipefail
: "${1:?usage: sbatch slurm.sbatch JOB.toml [options of farm submit]}"

RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export RAY_AUTH_TOKEN RAY_USAGE_STATS_ENABLED=0

# The submitter must be on a node of the cluster, so the node that runs this script is the head.
port=$((20000 + SLURM_JOB_ID % 10000))
address=$SLURMD_NODENAME:$port

# Ray refuses the variable in which Slurm lists AMD GPUs. HIP's variable counts within that list.
ray_node() {
    if [[ -n ${ROCR_VISIBLE_DEVICES:-} && -z ${HIP_VISIBLE_DEVICES:-} ]]; then
        local commas=${ROCR_VISIBLE_DEVICES//[^,]/}
        HIP_VISIBLE_DEVICES=$(seq -s, 0 ${#commas})
        export HIP_VISIBLE_DEVICES
    fi
    exec ray start --block "$@"
}

start_ray() {
    srun --nodelist="$1" --nodes=1 --ntasks=1 --cpus-per-task="${2}" --overlap \
        bash -c "$(declare -f ray_node); ray_node \"\$@\"" - "${@:3}" >"ray-$SLURM_JOB_ID-$1.log" 2>&1 &
}

await_nodes() {
    for _ in $(seq 300); do
        alive=$(cat "ray-$SLURM_JOB_ID"-*.log 2>/dev/null | grep -c 'Ray runtime started' || true)
        ((alive >= $1)) && return
        sleep 1
    done
    echo "Ray started on only $alive of $1 nodes; see ray-$SLURM_JOB_ID-*.log" >&2
    exit 3
}

cores() { scontrol show node --oneliner "$1" | grep -oP 'CPUEfctv=\K\d+'; }

rm -f "ray-$SLURM_JOB_ID"-*.log
start_ray "$SLURMD_NODENAME" "$(cores "$SLURMD_NODENAME")" \
    --head --port="$port" --include-dashboard=false
await_nodes 1
for node in $(scontrol show hostnames "$SLURM_JOB_NODELIST"); do
    [[ $node == "$SLURMD_NODENAME" ]] || start_ray "$node" "$(cores "$node")" --address="$address"
done
# Wait for all nodes. Otherwise a short job could end before a SKU has joined.
await_nodes "$SLURM_JOB_NUM_NODES"

label=slurm=$SLURM_CLUSTER_NAME-$SLURM_JOB_ID
begun=farm-$SLURM_JOB_ID.log
# If the log shows that a run has started, this Slurm job was requeued and resumes that run.
if grep -qs '^Run ' "$begun"; then how=--resume; else how=--label; fi
exec farm submit "$@" --address "$address" "$how" "$label" 2> >(tee -a "$begun" >&2)
