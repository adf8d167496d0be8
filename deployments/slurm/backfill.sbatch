#!/bin/bash
# Screen an archive on GPU nodes. Submit from the deployments folder, with the environment active:
#   sbatch slurm/backfill.sbatch ARCHIVE --model cxr@1 --workspace WORKSPACE --since 2020-01-01
# On nodes without GPUs, add --gpus-per-node=0 after sbatch.
# A job that is pre-empted is queued again and resumes. After its time limit, submit it again.
#SBATCH --job-name=covidscreen
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=32
#SBATCH --time=08:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:TERM@60
set -euo pipefail

# Every node must see this folder.
# shellcheck source=deployments/dask-tls.sh
source dask-tls.sh "$HOME/.config/covidscreen/dask-tls"
# covidscreen reruns a task whose worker died, in parts, to find the file at fault.
export DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES=0
# Under MIG, NVML refuses Dask's questions about a card's memory. `dask cuda worker` asks all the
# same, so there give each task one instance, and use `dask worker`.
export DASK_DISTRIBUTED__DIAGNOSTICS__NVML=False
# The scheduler may be slower to start than those who call it.
export DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT=120s
# A worker that is out of touch for longer than this ends, and Slurm does not start it again.
export DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP=300s
# The history of runs is in SQLite, which must not be on a network file system.
export PREFECT_HOME="${TMPDIR:-/tmp}/covidscreen-prefect-$SLURM_JOB_ID"

if ((${SLURM_GPUS_ON_NODE:-0})); then
    # The cores that decode images for each GPU.
    export COVIDSCREEN_THREADS=$((SLURM_CPUS_PER_TASK / SLURM_GPUS_ON_NODE))
    workers=(dask cuda worker --device-memory-limit 0)
else
    export COVIDSCREEN_THREADS=1
    # On a node that has a GPU, they would all take GPU 0.
    workers=(env CUDA_VISIBLE_DEVICES= dask worker --nworkers "$SLURM_CPUS_PER_TASK")
fi
# Without these, each image's memory goes back to the kernel, to be faulted in again.
tuning=(MALLOC_TRIM_THRESHOLD_=268435456 MALLOC_MMAP_THRESHOLD_=33554432 MALLOC_ARENA_MAX=1)
# Tables are small on a worker, and its cores are busy with images.
tuning+=(POLARS_MAX_THREADS=1)

port=$((20000 + SLURM_JOB_ID % 10000))
address="tls://$(hostname):$port"
no_dashboard=(--no-dashboard --dashboard-address 127.0.0.1:0)

dask scheduler --host "$address" "${no_dashboard[@]}" &
scheduler=$!
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" env "${tuning[@]}" "${workers[@]}" "$address" \
    --nthreads 1 --memory-limit 0 --preload covidscreen.cluster.preload "${no_dashboard[@]}" &
step=$!
# Without cgroups, Slurm loses sight of a process that outlives this script. The workers go first,
# or they fill the log with errors.
trap 'set +e; { kill "$step"; wait "$step"; kill "$scheduler"; } 2>/dev/null' EXIT

covidscreen screen "$@" --cluster "$address" &
driver=$!
# Slurm's warning reaches this shell alone. It also cuts the first wait short.
trap 'kill "$driver" 2>/dev/null || true' TERM
status=0
wait "$driver" || wait "$driver" || status=$?
# Slurm does not requeue a pre-empted job that ends within its grace time, so the job asks.
if ((status == 143)) &&
    [[ $(scontrol show job "$SLURM_JOB_ID") == *JobState=RUNNING*PreemptTime=[0-9]* ]]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
