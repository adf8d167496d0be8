"""How much lung a CT series and its slices hold."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from covidscreen.lungs.finder import Kind, judge

# A slice with less than this share of its series' largest lung area is not scored.
LEAST_SHARE_OF_LARGEST_AREA = 0.25
# Lungs fill about a tenth of the widest field of view.
_LEAST_PEAK_AREA = 0.03
# A first or last slice with more than this share of the largest lung area cuts through the lungs.
_MOST_END_SHARE = 0.55


def covers_whole_lungs(summary: NDArray[np.float32]) -> bool:
    """Return whether one series' slices show the lungs widen and then narrow again.

    `summary` has a row from `finder.split` for each slice, in order of position, either way up.
    Only the ends are judged: a gap in the middle shows in the slices' positions, not here.
    """
    areas = judge(summary).lung_area
    if len(areas) < 3 or areas.max() < _LEAST_PEAK_AREA:
        return False
    return bool(max(areas[0], areas[-1]) <= _MOST_END_SHARE * areas.max())


def has_little_lung(
    summary: NDArray[np.float32], studies: Sequence[int], largest: dict[int, float]
) -> NDArray[np.bool_]:
    """Return whether each picture seems, so far, to hold too little lung to be scored.

    `largest` has the largest lung area of each study so far, and is brought up to date.
    """
    found = judge(summary)
    for study, area in zip(studies, found.lung_area.tolist(), strict=True):
        largest[study] = max(largest.get(study, _LEAST_PEAK_AREA), area)
    least = LEAST_SHARE_OF_LARGEST_AREA * np.array([largest[study] for study in studies])
    return np.asarray((found.lung_area < least) & (found.kind != Kind.FRONTAL_XRAY))
