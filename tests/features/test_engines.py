"""CPU engines, with real weights."""

import numpy as np
import pytest
import torch

from covidscreen.features import networks, pretrained
from covidscreen.features.engines.fidelity import cosines
from covidscreen.features.engines.pytorch import TorchEngine
from covidscreen.imaging import network_inputs
from covidscreen.learning.recipes import load_recipe
from covidscreen.storage.blobs import digest_of
from tests.support.data import DATA, needs_data
from tests.support.jobs import SMALL


def load(name):
    weights = pretrained.convert(name, pretrained.download(name))
    return networks.describe(name, digest_of(weights)), weights


def fast_engine(backbone, weights):
    from covidscreen.features.engines.openvino import OpenVinoEngine

    return OpenVinoEngine(backbone, lambda: weights, threads=2)


@needs_data
@pytest.mark.parametrize("name", [member.network for member in load_recipe("default").backbones])
def test_from_file_to_feature_fast_agrees_with_reference(name):
    backbone, weights = load(name)
    files = [*(DATA / "full-size").iterdir(), *(DATA / "dicom/radiographs").iterdir()]
    files += sorted((DATA / "dicom/ct-series").rglob("*.dcm"))[::4]
    engines = fast_engine(backbone, weights), TorchEngine(networks.load_network(backbone, weights))
    features = []
    for engine, reference in zip(engines, (False, True), strict=True):
        pixels = [
            network_inputs(f.read_bytes(), [backbone.size], reference=reference) for f in files
        ]
        features.append(engine.submit(np.concatenate([p[backbone.size] for p in pixels]))())
    assert cosines(*features).min() >= 0.99


def test_an_images_features_do_not_depend_on_its_batch():
    engine = fast_engine(*load(SMALL))
    pixels = np.random.default_rng(0).integers(0, 255, (11, 224, 224), np.uint8)
    together = engine.submit(pixels)()
    assert engine.submit(pixels[9:10])()[0] == pytest.approx(together[9], abs=1e-6)
    assert engine.pool(engine.maps(pixels)) == pytest.approx(together, abs=1e-6)


def test_a_damaged_export_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("COVIDSCREEN_CACHE", str(tmp_path))
    backbone, weights = load(SMALL)
    pixels = np.full((1, 224, 224), 90, np.uint8)
    expected = fast_engine(backbone, weights).submit(pixels)()
    assert fast_engine(backbone, None).submit(pixels)().tolist() == expected.tolist()
    (export,) = tmp_path.rglob("trunk.bin")
    export.write_bytes(bytes(export.stat().st_size))
    assert fast_engine(backbone, weights).submit(pixels)().tolist() == expected.tolist()


def test_running_out_of_memory_halves_the_batch():
    backbone, weights = load(SMALL)
    engine = TorchEngine(networks.load_network(backbone, weights))
    pixels = np.random.default_rng(0).integers(0, 255, (7, 64, 64), np.uint8)
    expected = engine.submit(pixels)()

    def refuse_large(_, inputs):
        if len(inputs[0]) > 2:
            raise torch.OutOfMemoryError

    engine.network.register_forward_pre_hook(refuse_large)
    assert engine.submit(pixels)() == pytest.approx(expected, abs=1e-4)
    assert engine.batch_size == 2
