"""Undo what Prefect's set-up of a process would cost a Dask cluster."""

import gc
import logging
import sys
from importlib.machinery import ModuleSpec

from covidscreen.cluster.preload import OBJECTS_BETWEEN_COLLECTIONS


def suit_process_to_dask() -> None:
    # Prefect's root handler would print every connection that Dask opens and closes.
    logging.getLogger("distributed").setLevel(logging.WARNING)
    main = sys.modules["__main__"]
    if main.__spec__ and main.__spec__.name.startswith("prefect."):
        # A spawned worker imports its parent's main module, unless it goes by this name.
        main.__spec__ = ModuleSpec("__main__", None)
        gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
