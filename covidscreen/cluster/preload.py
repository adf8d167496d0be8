"""Dask runs this in each worker that covidscreen starts."""

import atexit
import gc
import signal

OBJECTS_BETWEEN_COLLECTIONS = 50_000


def dask_setup(worker: object) -> None:
    # Ctrl-C reaches every process of a terminal. The driver stops its workers itself.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Imports make many objects and no garbage; nor is there any worth collecting at exit.
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
