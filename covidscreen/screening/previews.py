"""Thumbnails and heatmaps for the top of the worklist, drawn by workers and kept."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
import polars as pl
from numpy.typing import NDArray

from covidscreen.archive.headers import PassingError
from covidscreen.cluster.dispatch import Cluster
from covidscreen.errors import ImageError
from covidscreen.evaluation.scores import log_odds
from covidscreen.features.backbone import Mode
from covidscreen.features.engines import Features, Pixels
from covidscreen.features.loaded import Probes, use_engines
from covidscreen.features.shard import ShardFile, read_unchanged
from covidscreen.imaging import network_inputs
from covidscreen.learning.fitting import class_probabilities
from covidscreen.models import Manifest
from covidscreen.screening.scoring import estimator_of
from covidscreen.storage import Storage

SIZE = 320
_HEAT_COLOUR = np.array([0, 120, 255], np.float32)
_JPEG = [cv2.IMWRITE_JPEG_QUALITY, 80]


class Wanted(NamedTuple):
    file: ShardFile
    content: str
    frame: int
    aspect: float
    heat: bool


@dataclass(frozen=True)
class Previews:
    archive: Storage
    workspace: Storage
    model: Manifest
    mode: Mode
    probes: Probes

    def of(
        self, studies: pl.DataFrame, files: pl.DataFrame, cluster: Cluster, *, heat: bool
    ) -> dict[int, bytes]:
        """A JPEG of each study's highest-scoring frame, by study key, where one can be drawn."""
        tops = studies.select("top_frame", entry="top_entry").join(files, on="entry")
        wanted = {
            row["study_key"]: Wanted(
                ShardFile(*(row[name] for name in ShardFile._fields)),
                row["content"],
                row["top_frame"],
                row["columns"] / row["rows"],
                heat,
            )
            for row in tops.iter_rows(named=True)
        }
        keys = [self._key(each) for each in wanted.values()]
        found = zip(wanted.values(), self.workspace.get_many(keys), strict=True)
        if missing := [each for each, picture in found if picture is None]:
            slots = min(cluster.slots(), len(missing))
            parts = [missing[start::slots] for start in range(slots)]
            cluster.map("Drawing heatmaps" if heat else "Drawing thumbnails", self._draw_all, parts)
        pictures = zip(wanted, self.workspace.get_many(keys), strict=True)
        return {study: picture for study, picture in pictures if picture}

    def _key(self, wanted: Wanted) -> str:
        kind = f"heatmaps/{self.model.estimator[:16]}" if wanted.heat else "thumbnails"
        return f"previews/{kind}/{wanted.content}-{wanted.frame}.jpg"

    def _draw_all(self, several: Sequence[Wanted]) -> None:
        drawn = zip(several, self.archive.map(self._draw, several), strict=True)
        self.workspace.write_many({self._key(w): jpeg for w, jpeg in drawn if jpeg is not None})

    def _draw(self, wanted: Wanted) -> bytes | None:
        sizes = [backbone.size for backbone in self.model.backbones] if wanted.heat else []
        try:
            data = read_unchanged(self.archive, wanted.file)
            decoded = network_inputs(data, [SIZE, *sizes], reference=self.mode == "reference")
        except (PassingError, ImageError):
            return None  # It has changed since it was scored; its row goes without a picture.
        pixels = {size: frames[wanted.frame] for size, frames in decoded.items()}
        picture = pixels[SIZE]
        if wanted.heat:
            if (evidence := self.evidence(pixels)) is None:
                return b""
            picture = _overlay(picture, evidence)
        width, height = SIZE * min(wanted.aspect, 1), SIZE * min(1 / wanted.aspect, 1)
        shape = max(1, round(width)), max(1, round(height))
        shown = cv2.resize(picture, shape, interpolation=cv2.INTER_AREA)
        return cv2.imencode(".jpg", shown, _JPEG)[1].tobytes()

    def evidence(self, pixels: dict[int, Pixels]) -> Features | None:
        """How far the fused log-odds fall when each place is left out of the pooling."""
        backbones = self.model.backbones
        with use_engines(self.workspace, backbones, self.mode, self.probes) as engines:
            maps = [engines[each].maps(pixels[each.size][None]) for each in backbones]
            whole = [engines[each].pool(own) for each, own in zip(backbones, maps, strict=True)]
            without = {
                index: engines[backbones[index]].pool(_each_cell_left_out(own[0]))
                for index, own in enumerate(maps)
                if own.ndim == 4 and own.shape[2] == own.shape[3] > 1
            }
        pipeline = estimator_of(self.workspace, self.model.estimator)
        base = log_odds(class_probabilities(pipeline, np.hstack(whole)))
        layers = []
        for index, changed in without.items():
            parts = [
                changed if i == index else w.repeat(len(changed), 0) for i, w in enumerate(whole)
            ]
            fall = base - log_odds(class_probabilities(pipeline, np.hstack(parts)))
            # Scaled by the number of cells, so that fine and coarse maps weigh alike.
            density = (fall * len(fall)).reshape(maps[index].shape[2:]).astype(np.float32)
            layers.append(cv2.resize(density, (SIZE, SIZE), interpolation=cv2.INTER_CUBIC))
        return np.sum(layers, axis=0) if layers else None


def _each_cell_left_out(maps: Features) -> Features:
    """Giving a cell the mean of the others is, to mean pooling, the same as leaving it out."""
    cells = maps.reshape(len(maps), -1)
    count = cells.shape[1]
    copies = np.repeat(cells[None], count, axis=0)
    others = (cells.sum(axis=1, keepdims=True) - cells) / (count - 1)
    copies[np.arange(count), :, np.arange(count)] = others.T
    return copies.reshape(count, *maps.shape)


def _overlay(picture: Pixels, evidence: Features) -> NDArray[np.uint8]:
    strength = 0.6 * (np.maximum(evidence, 0) / max(evidence.max(), 1e-9))[..., None] ** 2
    return np.asarray(picture[..., None] * (1 - strength) + _HEAT_COLOUR * strength, np.uint8)
