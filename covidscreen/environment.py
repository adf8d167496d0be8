"""Settings for the processes that covidscreen owns: its command, deployed runs and workers.

Dependencies read them when they are first imported. Importing covidscreen sets none of them.
"""

import os
import sys

OWN_ENVIRONMENT = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    # Polars' allocator would hold freed tables for over a second, on top of the next ones.
    "_RJEM_MALLOC_CONF": "dirty_decay_ms:0,muzzy_decay_ms:0",
}

WORKER_ENVIRONMENT = {
    # By default every image buffer goes back to the kernel, to be faulted in again.
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    # The heaps of other threads go back whatever those say.
    "MALLOC_ARENA_MAX": "1",
    "POLARS_MAX_THREADS": "1",
}


def environment_for_child() -> dict[str, str]:
    """The environment of a Python process that imports what this one does, and uses no GPU."""
    own = {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": os.pathsep.join(sys.path)}
    return os.environ | OWN_ENVIRONMENT | own
