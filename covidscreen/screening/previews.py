"""Pictures of the worklist's top studies, drawn once and kept."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from covidscreen.cluster.dispatch import Cluster
from covidscreen.features.backbone import Mode
from covidscreen.features.loaded import Probes
from covidscreen.features.shard import ShardFile
from covidscreen.models import Manifest
from covidscreen.screening.evidence import evidence
from covidscreen.screening.pictures import Drawing, Wanted
from covidscreen.storage import Storage

# Each worker that draws heatmaps must first load the classifier, so they are not spread thin.
_HEATMAPS_A_TASK = 12
_THUMBNAILS_A_TASK = 25

Pictures = dict[int, bytes]


@dataclass(frozen=True)
class Previews:
    archive: Storage
    workspace: Storage
    model: Manifest
    mode: Mode
    probes: Probes

    def of(
        self, plain: pl.DataFrame, heated: pl.DataFrame, files: pl.DataFrame, cluster: Cluster
    ) -> tuple[Pictures, Pictures]:
        """Thumbnails and heatmaps of these studies' top frames, as JPEGs by study key."""
        thumbnails = _wanted(plain, files, "thumbnails")
        heatmaps = _wanted(heated, files, f"heatmaps/{self.model.estimator[:16]}")
        thumbnail = Drawing(self.archive, self.workspace, self.mode, [])
        heatmap = replace(
            thumbnail,
            sizes=[backbone.size for backbone in self.model.backbones],
            evidence=partial(evidence, self.workspace, self.model, self.mode, self.probes),
        )
        tasks = [
            *self._missing(heatmap, heatmaps, _HEATMAPS_A_TASK),
            *self._missing(thumbnail, thumbnails, _THUMBNAILS_A_TASK),
        ]
        cluster.map("Drawing pictures", Drawing.run, tasks)
        return self._read(thumbnails), self._read(heatmaps)

    def _missing(self, drawing: Drawing, wanted: dict[int, Wanted], size: int) -> Iterator[Drawing]:
        every = list(wanted.values())
        present = self.workspace.map(self.workspace.exists, [each.key for each in every])
        missing = [each for each, there in zip(every, present, strict=True) if not there]
        for start in range(0, len(missing), size):
            yield replace(drawing, wanted=missing[start : start + size])

    def _read(self, wanted: dict[int, Wanted]) -> Pictures:
        pictures = self.workspace.get_many(each.key for each in wanted.values())
        return {study: jpeg for study, jpeg in zip(wanted, pictures, strict=True) if jpeg}


def _wanted(studies: pl.DataFrame, files: pl.DataFrame, folder: str) -> dict[int, Wanted]:
    tops = studies.select("top_frame", entry="top_entry").join(files, on="entry")
    return {
        row["study_key"]: Wanted(
            f"previews/{folder}/{row['content']}-{row['top_frame']}.jpg",
            ShardFile(*(row[name] for name in ShardFile._fields)),
            row["top_frame"],
            row["columns"] / row["rows"],
        )
        for row in tops.iter_rows(named=True)
    }
