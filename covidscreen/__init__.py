"""Screen chest X-ray and CT archives for COVID-19."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

# Dependencies read these when they are first imported or used.
for _name, _value in {
    "AWS_EC2_METADATA_DISABLED": "true",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    # Polars' allocator would hold freed tables for over a second, on top of the next ones.
    "_RJEM_MALLOC_CONF": "dirty_decay_ms:0,muzzy_decay_ms:0",
}.items():
    os.environ.setdefault(_name, _value)

if TYPE_CHECKING:
    from covidscreen.imaging import read_image
    from covidscreen.jobs.demo import demo
    from covidscreen.jobs.evaluate import evaluate
    from covidscreen.jobs.extract import extract
    from covidscreen.jobs.screen import screen
    from covidscreen.jobs.train import train
    from covidscreen.jobs.tune import tune
    from covidscreen.jobs.validate import validate

__version__ = "0.1.0"
__all__ = ["demo", "evaluate", "extract", "read_image", "screen", "train", "tune", "validate"]


def __getattr__(name: str) -> Any:
    """Import on first use, so that `--help` and workers load only what they need."""
    if name not in __all__:
        raise AttributeError(f"module 'covidscreen' has no attribute {name!r}")
    module = "imaging" if name == "read_image" else f"jobs.{name}"
    return getattr(import_module(f"covidscreen.{module}"), name)
