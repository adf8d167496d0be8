"""Undo what a deployed run's process, which Prefect starts, would cost a Dask cluster."""

import gc
import logging
import sys
from importlib.machinery import ModuleSpec

from covidscreen.cluster.preload import OBJECTS_BETWEEN_COLLECTIONS


def suit_process_to_dask() -> None:
    main = sys.modules["__main__"]
    if not (main.__spec__ and main.__spec__.name.startswith("prefect.")):
        return
    # A spawned worker imports its parent's main module, unless it goes by this name.
    main.__spec__ = ModuleSpec("__main__", None)
    # Prefect's root handler would print every connection that Dask opens and closes.
    logging.getLogger("distributed").setLevel(logging.WARNING)
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
