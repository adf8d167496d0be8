"""Where in an image a fused model's evidence lies."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from covidscreen.evaluation.scores import log_odds
from covidscreen.features.backbone import Mode
from covidscreen.features.engines import Engine, Features, Pixels
from covidscreen.features.loaded import Probes, use_engines
from covidscreen.learning.fitting import class_probabilities
from covidscreen.models import Manifest
from covidscreen.screening.pictures import SIZE
from covidscreen.screening.scoring import estimator_of
from covidscreen.storage import Storage


def evidence(
    workspace: Storage,
    model: Manifest,
    mode: Mode,
    probes: Probes | None,
    images: Sequence[dict[int, Pixels]],
) -> list[Features | None]:
    """For each image, how far the log-odds fall when each place is left out of the pooling."""
    pipeline = estimator_of(workspace, model.estimator)
    with use_engines(workspace, model.backbones, mode, probes) as engines:
        maps = [
            engine.maps(np.stack([image[backbone.size] for image in images]))
            for backbone, engine in engines.items()
        ]
        return [_of_one(pipeline, [*engines.values()], own) for own in zip(*maps, strict=True)]


def _of_one(pipeline: Any, engines: Sequence[Engine], maps: Sequence[Features]) -> Features | None:
    whole = [engine.pool(own[None]) for engine, own in zip(engines, maps, strict=True)]
    base = log_odds(class_probabilities(pipeline, np.hstack(whole)))
    layers = []
    for index, own in enumerate(maps):
        if own.ndim == 3 and own.shape[1] == own.shape[2] > 1:
            parts = [features.repeat(own[0].size, axis=0) for features in whole]
            parts[index] = _without_each_cell(engines[index], own, whole[index])
            fall = base - log_odds(class_probabilities(pipeline, np.hstack(parts)))
            # Scaled by the number of cells, so that fine and coarse maps weigh alike.
            density = (fall * len(fall)).reshape(own.shape[1:]).astype(np.float32)
            layers.append(cv2.resize(density, (SIZE, SIZE), interpolation=cv2.INTER_CUBIC))
    return np.sum(layers, axis=0) if layers else None


def _without_each_cell(engine: Engine, maps: Features, pooled: Features) -> Features:
    cells = maps.reshape(len(maps), -1)
    count = cells.shape[1]
    others: Features = ((cells.sum(axis=1, keepdims=True) - cells) / (count - 1)).T
    if pooled.size == len(cells) and np.allclose(pooled[0], cells.mean(axis=1), 1e-3, 1e-5):
        return others
    # The head does more than average. It sees each cell replaced by the mean of the others.
    copies = np.repeat(cells[None], count, axis=0)
    copies[np.arange(count), :, np.arange(count)] = others
    return engine.pool(copies.reshape(count, *maps.shape))
