"""Learn from CT studies that exist only in a listing and in the workspace's tables.

Each study has 128 slices of 2.5 mm. Thinning keeps half, and 60 of those hold enough lung.
Every kept slice has features of its own, in which the positive studies differ a little.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl

import covidscreen
from benchmarks.synthetic_catalogue import ct_slices, lung_summaries, record_files
from covidscreen import options
from covidscreen.archive.listing import list_archive
from covidscreen.archive.sources import FileArchive, Item, Scope
from covidscreen.evaluation.controls import audit_spaces, surroundings_space
from covidscreen.features.backbone import Space
from covidscreen.features.store import FeatureStore
from covidscreen.learning.plan import Plan
from covidscreen.learning.recipes import load_recipe
from covidscreen.lungs import surroundings
from covidscreen.models.manifest import site_spaces
from covidscreen.screening.reference import choose_overview
from covidscreen.storage import Storage
from covidscreen.storage.local import LocalStorage
from covidscreen.training.near_duplicates import miniatures
from covidscreen.workspace import Workspace

_FILES, _KEPT = 128, 64
_STUDIES_A_BLOCK = 8
_WIDTHS = {"efficientnet_b0": 1280, "mobilenetv2_100": 1280, "densenet121": 1024}
_FACTORS = 64
_SIGNAL = 1.5


class Imagined(FileArchive):
    """The studies with these numbers. The odd ones are positive."""

    def __init__(self, studies: range) -> None:
        super().__init__(LocalStorage(Path(f"/synthetic/{studies.start}")))
        self.studies = studies

    def items(self, scope: Scope, workspace: Storage) -> Iterator[Item]:
        for n in range(self.studies.start * _FILES, self.studies.stop * _FILES):
            label = "covid" if n // _FILES % 2 else "normal"
            yield Item(f"{label}/{n // _FILES}/{n:024d}.dcm", 530_000, "1")


def fill(archive: Imagined, workspace: Workspace) -> None:
    store, number = FeatureStore(workspace.storage), pl.col("n")
    listed = list_archive(archive, Scope(), workspace.storage)
    listed = listed.with_columns(n=pl.col("path").str.extract(r"(\d+)\.dcm").cast(pl.UInt64))
    files = record_files(
        listed.sort("n"), archive, workspace, number // _FILES, 2.5 * (number % _FILES)
    )
    plan = Plan.of(load_recipe("default"), workspace.storage, None)
    overview = choose_overview(plan.backbones, plan.region)
    for_site = site_spaces(plan.backbones, plan.region, overview, "fast")
    spaces = dict.fromkeys([*audit_spaces(plan, "fast"), *for_site, miniatures("fast")])
    summaries = lung_summaries(ct_slices(_KEPT))
    random = np.random.default_rng(archive.studies.start)
    # Thinning starts from the top slice.
    for block in files.filter(number % 2 == 1).iter_slices(_STUDIES_A_BLOCK * _KEPT):
        positive = (block["n"] // _FILES % 2).to_numpy()[::_KEPT]
        store.write(Space.lungs("fast"), block, np.tile(summaries, (len(positive), 1)), "none")
        for space in spaces:
            store.write(space, block, _values(space, positive, random), "none")


def _values(space: Space, positive: np.ndarray, random: np.random.Generator) -> np.ndarray:
    rows = len(positive) * _KEPT
    if space == surroundings_space("fast"):
        blank = np.zeros((surroundings.SIZE,) * 2, np.uint8)
        return random.integers(0, 255, (rows, 1, len(surroundings.measure(blank, blank > 0))))
    if space.backbone is None:
        return random.integers(0, 255, (rows, space.size, space.size))
    # As in a network's output, the columns are correlated, and a study's slices are alike.
    width = _WIDTHS[space.backbone.name.partition(".")[0]]
    mixture = np.random.default_rng(width).standard_normal((_FACTORS, width), np.float32)
    factors = random.standard_normal((len(positive), _FACTORS), np.float32)
    factors[:, 0] += _SIGNAL * positive * (space.region == "lungs")
    factors = factors.repeat(_KEPT, axis=0) + random.standard_normal((rows, _FACTORS), np.float32)
    return np.maximum(factors @ mixture + 20 * random.random((rows, width), np.float32), 0)


def run(job: str, settings: str, archive: Imagined, workspace: Workspace) -> None:
    import covidscreen_flows.flows  # noqa: F401  Prefect is part of a real driver's memory.

    given = json.loads(settings) | {"archive": "-", "workspace": workspace.storage.url}
    with patch("covidscreen.jobs.run.open_places", return_value=(archive, workspace)):
        result = getattr(covidscreen, job)(getattr(options, f"{job.title()}Options")(**given))
    print(json.dumps(result.summary))


if __name__ == "__main__":
    folder, first, stop, *job = sys.argv[1:]
    places = Imagined(range(int(first), int(stop))), Workspace.open(folder)
    if job:
        run(*job, *places)
    else:
        fill(*places)
