"""Screen millions of files that exist only in a listing and in the workspace's tables.

Half are single X-rays and half are slices of CT studies. All share one block of features,
and one of the lung finder's summaries.
"""

import datetime
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl

import covidscreen
from covidscreen.archive.catalogue import HEADERS, Catalogue
from covidscreen.archive.listing import list_archive
from covidscreen.archive.sources import FileArchive, Item, Scope
from covidscreen.features.backbone import Space, lung_finder
from covidscreen.features.lanes import find_in
from covidscreen.features.loaded import use_engines
from covidscreen.features.store import FeatureStore
from covidscreen.imaging import DISPLAY_VERSION, HEADER_VERSION
from covidscreen.lungs.finder import SIZE
from covidscreen.models import find_model
from covidscreen.options import ScreenOptions
from covidscreen.phantoms import draw_radiograph
from covidscreen.phantoms.ct import draw_volume
from covidscreen.storage import Storage
from covidscreen.storage.local import LocalStorage
from covidscreen.workspace import Workspace

_SLICES, _ROWS = 200, 256
_ROWS_A_PART = 100_000


class Imagined(FileArchive):
    def __init__(self, count: int) -> None:
        super().__init__(LocalStorage(Path("/synthetic")))
        self.count = count

    def items(self, scope: Scope, workspace: Storage) -> Iterator[Item]:
        for n in range(self.count):
            yield Item(f"2021/{n % 12:02d}/1.2.840.113619.2.55.3.{n:024d}.dcm", 7_200_000, "1")


def ct_slices(count: int) -> np.ndarray:
    """One drawn CT series at the lung finder's size, in a lung window from 0 to 1."""
    return (draw_volume(0, covid=False, slices=count, size=SIZE).pixels + 1350) / 1500


def lung_summaries(pictures: np.ndarray) -> np.ndarray:
    """The lung finder's summaries of pictures from 0 to 1."""
    pixels = (255 * np.clip(pictures, 0, 1)).astype(np.uint8)
    with use_engines(None, [lung_finder()], "fast") as engines:
        return find_in(pixels, engines[lung_finder()])[1]


def record_files(
    listed: pl.DataFrame,
    archive: FileArchive,
    workspace: Workspace,
    study: pl.Expr,
    position: pl.Expr,
) -> pl.DataFrame:
    """The rows that it adds to the catalogue for files numbered `n`. An X-ray has no position."""
    number = pl.col("n").cast(pl.UInt64)

    def text(value: pl.Expr, width: int) -> pl.Expr:
        return value.cast(pl.String).str.zfill(width)

    patient = text((study // 2).hash() // 10**5, 15) + "0" * 9
    rows = listed.with_columns(**dict.fromkeys(HEADERS.keys() - listed.columns)).with_columns(
        release=pl.lit(covidscreen.__version__),
        is_image=True,
        fingerprint=number,
        format=pl.lit("dicom"),
        study_key=study.hash(),
        series_key=study,
        instance_key=number,
        study_uid="1.2.840.113619.2.55." + text(study, 36),
        accession=text(study, 12),
        patient=patient,
        patient_hmac=patient,
        modality=pl.when(position.is_null()).then(pl.lit("DX")).otherwise(pl.lit("CT")),
        scanner=text(study % 3, 20),
        position=position,
        rows=2000,
        columns=1800,
        frames=1,
        study_date=datetime.date(2021, 1, 1) + pl.duration(days=study % 365),
        content=text(number.hash() // 10**5, 15) + "0" * 17,
        sketch=number,
    )
    catalogue = Catalogue.of(workspace.storage, archive)
    for part in rows.iter_slices(_ROWS_A_PART):
        catalogue.headers.append(part.with_columns(reader=HEADER_VERSION))
        catalogue.contents.append(part.with_columns(reader=DISPLAY_VERSION))
    return rows


def fill(archive: Imagined, workspace: Workspace) -> None:
    store = FeatureStore(workspace.storage)
    spaces, lungs = find_model(workspace, "m").spaces("fast"), Space.lungs("fast")
    one = pl.DataFrame({"content": "f" * 32, "fingerprint": 0, "frames": _ROWS})
    features, blocks = np.random.default_rng(0).random((_ROWS, 1280), np.float32), {}
    xrays = [
        draw_radiograph(seed, covid=False, size=SIZE).pixels for seed in range(_ROWS - _SLICES)
    ]
    summaries = lung_summaries(np.concatenate([ct_slices(_SLICES), xrays]))
    for own, values in (dict.fromkeys(spaces, features) | {lungs: summaries}).items():
        store.write(own, one, values, "none")
        blocks[own] = store.stored(own, "content", one["content"])["block"][0]
    number, is_ct = pl.col("n").cast(pl.UInt64), pl.col("n") >= archive.count // 2
    study = pl.when(is_ct).then(number // _SLICES * _SLICES).otherwise(number)
    position = pl.when(is_ct).then(5 * (number % _SLICES))
    row = pl.when(is_ct).then(number % _SLICES).otherwise(_SLICES + number % (_ROWS - _SLICES))
    listed = list_archive(archive, Scope(), workspace.storage).with_row_index("n")
    for part in listed.iter_slices(_ROWS_A_PART):
        rows = record_files(part, archive, workspace, study, position)
        for own, block in blocks.items():
            # As after a real scan, a slice with no lung has a summary and no features.
            stored = rows if own == lungs else rows.remove(is_ct & (number % _SLICES == 0))
            store.index(own).append(stored.with_columns(block=pl.lit(block), row=row))


def screen(archive: Imagined, workspace: Workspace) -> None:
    import covidscreen_flows.flows  # noqa: F401  Prefect is part of a real driver's memory.

    settings = {"archive": "-", "model": "m", "new_only": True, "thumbnails": 0, "heatmaps": 0}
    settings["workspace"] = workspace.storage.url
    with (
        patch("covidscreen.jobs.run.open_places", return_value=(archive, workspace)),
        # A model of one modality would leave half of the files unscored.
        patch("covidscreen.models.Manifest.modality_given", return_value=None),
    ):
        studies = covidscreen.screen(ScreenOptions(**settings)).summary["studies"]
    # getrusage would count the parent's peak too.
    peak = 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    print(json.dumps({"studies": studies, "gigabytes": peak / 1e9}))


if __name__ == "__main__":
    action = {"fill": fill, "screen": screen}[sys.argv[3]]
    action(Imagined(int(sys.argv[2])), Workspace.open(sys.argv[1]))
