"""Real public images, which lie beside the checkout where they are to be had."""

import os
from pathlib import Path

import pytest

DATA = Path(os.environ.get("COVIDSCREEN_DATA", Path(__file__).parents[3] / "shared" / "data"))
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the public data sets are not here")
