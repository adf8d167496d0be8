"""Synthetic chest images with planted lesions, for the demo and for tests."""

from covidscreen.phantoms.archives import (
    PhantomStudy,
    write_ct_studies,
    write_labels,
    write_radiographs,
)
from covidscreen.phantoms.canvas import Phantom
from covidscreen.phantoms.radiograph import Confound, Scanner, draw_radiograph

__all__ = [
    "Confound",
    "Phantom",
    "PhantomStudy",
    "Scanner",
    "draw_radiograph",
    "write_ct_studies",
    "write_labels",
    "write_radiographs",
]
