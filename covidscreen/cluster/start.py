"""Start workers on this machine, or attach to a scheduler."""

import importlib.util
import logging
import os
from contextlib import ExitStack, suppress
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import dask
import psutil
from dask.system import cpu_count
from distributed import Client, LocalCluster, Security, Status
from distributed.system import memory_limit

from covidscreen.cluster.certificates import refuse_expired
from covidscreen.cluster.limit import WORKERS_VARIABLE
from covidscreen.environment import OWN_ENVIRONMENT, WORKER_ENVIRONMENT
from covidscreen.errors import ClusterError, InputError
from covidscreen.hardware import count_gpus
from covidscreen.options import ClusterOptions

_MEMORY_FOR_A_WORKER = 2 * 2**30
_SECONDS_TO_CLOSE = 60
LOCAL_SETTINGS = {
    # The dispatcher reruns a killed task itself, in parts.
    "distributed.scheduler.allowed-failures": 0,
    # On a busy machine, a process may not answer within Dask's 30 s.
    "distributed.comm.timeouts.connect": "300s",
    "distributed.comm.timeouts.tcp": "300s",
    # Dask always opens HTTP ports, which TLS does not guard, so they serve nothing.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    # Under MIG, NVML refuses Dask's questions about a card's memory, which ends its start.
    "distributed.diagnostics.nvml": False,
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.large-graph-warning-threshold": "1GB",
    **{
        f"distributed.nanny.pre-spawn-environ.{name}": value
        for name, value in WORKER_ENVIRONMENT.items()
    },
}
_ADVICE = {
    "cpu": "Try fewer --workers.",
    "cuda": "Check the GPU's driver with `nvidia-smi`, or pass --cluster cpu.",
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
    """A client that `stack` closes, and a description of its workers. Closing raises no error."""
    if kind not in ("cpu", "cuda"):
        client = _attach(kind)
        stack.callback(_close_client, client)
        return client, f"the Dask scheduler at {kind}"
    stack.enter_context(dask.config.set(LOCAL_SETTINGS))
    # Workers inherit this process's environment, which Dask's nanny also writes to.
    stack.enter_context(patch.dict(os.environ, OWN_ENVIRONMENT))
    start = _start_gpus if kind == "cuda" else _start_cpus
    try:
        cluster, description = start(options, _private_settings(stack))
        stack.callback(_close_cluster, cluster)
        client = Client(cluster, set_as_default=False)
    except Exception as error:  # Dask, NVML and CUDA each have their own.
        cause = error.__cause__ or error
        raise ClusterError(
            f"The workers did not start ({type(cause).__name__}). {_ADVICE[kind]}", str(cause)
        ) from None
    stack.callback(_close_client, client)
    return client, description


def _attach(address: str) -> Client:
    try:
        return Client(address, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        if address.startswith("tls://"):
            refuse_expired(error)
        raise ClusterError(f"Cannot reach a Dask scheduler at {address}: {error}") from None


def _private_settings(stack: ExitStack) -> dict[str, Any]:
    """The arguments of a cluster on which no other account of this machine can run code."""
    # Workers import from this folder. Dask's default has a name that anyone could take first.
    scratch = TemporaryDirectory(prefix="covidscreen-", ignore_cleanup_errors=True)
    return {
        "host": "127.0.0.1",
        "protocol": "tls://",
        "security": Security.temporary(),
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
        "local_directory": stack.enter_context(scratch),
        "silence_logs": logging.CRITICAL,
        "preload": ["covidscreen.cluster.preload"],
        "threads_per_worker": 1,
        # Near a limit Dask pauses a worker, which then holds its tasks without running them.
        "memory_limit": 0,
    }


def _start_cpus(options: ClusterOptions, settings: dict[str, Any]) -> tuple[Any, str]:
    cores = cpu_count()
    workers = options.workers or max(1, min(cores, memory_limit() // _MEMORY_FOR_A_WORKER))
    threads = options.threads or max(1, cores // workers)
    environment = {"CUDA_VISIBLE_DEVICES": "", "COVIDSCREEN_THREADS": str(threads)}
    if not os.environ.get("COVIDSCREEN_FEEDERS"):
        environment[WORKERS_VARIABLE] = str(workers)
    cluster = LocalCluster(n_workers=workers, env=environment, **settings)
    return cluster, f"{workers} CPU worker(s) with {threads} thread(s) each"


def _start_gpus(options: ClusterOptions, settings: dict[str, Any]) -> tuple[Any, str]:
    from dask_cuda import LocalCUDACluster

    workers = min(options.workers or count_gpus(), count_gpus())
    threads = options.threads or max(1, cpu_count() // workers)
    os.environ["COVIDSCREEN_THREADS"] = str(threads)
    # dask-cuda's own limit and store need the card's size, which NVML withholds under MIG.
    cluster = LocalCUDACluster(n_workers=workers, device_memory_limit=None, data={}, **settings)
    return cluster, f"{workers} dask-cuda worker(s) with {threads} core(s) each"


def _close_client(client: Client) -> None:
    with suppress(Exception):
        client.close(timeout=_SECONDS_TO_CLOSE)


def _close_cluster(cluster: Any) -> None:
    """Dask gives a worker five seconds to end, and raises if a busy machine needs more."""
    nannies = list(cluster.workers.values())
    try:
        cluster.close(timeout=_SECONDS_TO_CLOSE)
    except Exception:
        for nanny in nannies:
            _kill_worker(nanny)
        with suppress(Exception):
            cluster.sync(cluster.scheduler.close, callback_timeout=_SECONDS_TO_CLOSE)
        # Dask would try again at exit, and wait for the nanny that failed.
        cluster.status = Status.closed


def _kill_worker(nanny: Any) -> None:
    nanny.close_gracefully()  # So that it starts no other.
    if pid := nanny.pid:
        with suppress(psutil.Error):
            psutil.Process(pid).kill()
