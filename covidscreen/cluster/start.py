"""Start workers on this machine, or attach to a scheduler."""

import importlib.util
import logging
import os
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

import dask
from dask.system import cpu_count
from distributed import Client, LocalCluster
from distributed.system import memory_limit

from covidscreen.errors import ClusterError, InputError
from covidscreen.hardware import count_gpus
from covidscreen.options import ClusterOptions

_MEMORY_FOR_A_WORKER = 2 * 2**30
_LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "worker_dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard": False},
    "silence_logs": logging.CRITICAL,
    "preload": ["covidscreen.cluster.preload"],
}
_LOCAL_SETTINGS = {
    # The dispatcher reruns a killed task itself, in parts.
    "distributed.scheduler.allowed-failures": 0,
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.large-graph-warning-threshold": "1GB",
    # Dask's default hands every image buffer back to the kernel, to be faulted in again.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**28,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 2**25,
    "distributed.nanny.pre-spawn-environ.POLARS_MAX_THREADS": 1,
}


def choose_cluster(choice: str) -> str:
    """`cpu`, `cuda` or a scheduler's address."""
    if choice not in ("auto", "cuda"):
        return choice
    if not count_gpus():
        if choice == "cuda":
            raise InputError("--cluster cuda needs an NVIDIA GPU, and none is visible.")
        return "cpu"
    if importlib.util.find_spec("dask_cuda") is None:
        raise InputError(
            "This machine has a GPU, but dask-cuda is not installed. Install it with "
            '`pip install "dask-cuda[cu13]>=26.10"`, or pass --cluster cpu.'
        )
    return "cuda"


def connect(kind: str, options: ClusterOptions, stack: ExitStack) -> tuple[Client, str]:
    """A client that `stack` closes, and a description of its workers."""
    if kind not in ("cpu", "cuda"):
        return stack.enter_context(_attach(kind)), f"the Dask scheduler at {kind}"
    stack.enter_context(dask.config.set(_LOCAL_SETTINGS))
    # Dask's nanny writes its workers' thread limits into this process's environment.
    stack.enter_context(patch.dict(os.environ))
    cluster, description = _start_gpus(options) if kind == "cuda" else _start_cpus(options)
    stack.enter_context(cluster)
    return stack.enter_context(Client(cluster, set_as_default=False)), description


def _attach(address: str) -> Client:
    try:
        return Client(address, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise ClusterError(f"Cannot reach a Dask scheduler at {address}: {error}") from None


def _start_cpus(options: ClusterOptions) -> tuple[Any, str]:
    cores = cpu_count()
    workers = options.workers or max(1, min(cores, memory_limit() // _MEMORY_FOR_A_WORKER))
    threads = options.threads or max(1, cores // workers)
    environment = {"CUDA_VISIBLE_DEVICES": "", "COVIDSCREEN_THREADS": str(threads)}
    cluster = LocalCluster(
        n_workers=workers, threads_per_worker=1, memory_limit=0, env=environment, **_LOOPBACK
    )
    return cluster, f"{workers} CPU worker(s) with {threads} thread(s) each"


def _start_gpus(options: ClusterOptions) -> tuple[Any, str]:
    from dask_cuda import LocalCUDACluster

    workers = min(options.workers or count_gpus(), count_gpus())
    threads = options.threads or max(1, cpu_count() // workers)
    os.environ["COVIDSCREEN_THREADS"] = str(threads)
    cluster = LocalCUDACluster(n_workers=workers, threads_per_worker=1, **_LOOPBACK)
    return cluster, f"{workers} dask-cuda worker(s) with {threads} decoding thread(s) each"
