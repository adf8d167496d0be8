"""`make test-cuda`. Weights are untrained and read from a folder, so no network is needed."""

import numpy as np
import pytest
import torch

from covidscreen.features import networks
from covidscreen.features.engines import load_engine
from covidscreen.features.engines.fidelity import cosines
from covidscreen.features.engines.pytorch import CudaEngine, TorchEngine
from covidscreen.hardware import count_gpus
from covidscreen.learning.fine_tuning import Trainer
from covidscreen.learning.recipes import FineTune

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not count_gpus(), reason="no NVIDIA GPU")]
NAME = "resnet18.a1_in1k"
PIXELS = np.random.default_rng(0).integers(0, 255, (300, 224, 224), np.uint8)


@pytest.fixture(scope="module")
def untrained():
    torch.manual_seed(0)
    return networks.describe(NAME, "0" * 64), networks.serialise(networks.untrained(NAME))


@pytest.mark.parametrize(
    ("mode", "dtype", "bound"), [("fast", "float16", 0.99), ("reference", "float32", 0.99999)]
)
def test_cuda_agrees_with_the_cpu_with_several_batches_in_flight(untrained, mode, dtype, bound):
    engine = load_engine(untrained[0], mode, lambda: untrained[1], threads=1)
    assert engine.name == f"torch-cuda-{dtype}"
    pixels = PIXELS[:48] // np.arange(1, 49, dtype=np.uint8)[:, None, None]
    pending = [engine.submit(part) for part in np.split(pixels, 4)]
    found = np.concatenate([wait() for wait in pending])
    expected = TorchEngine(networks.load_network(*untrained)).submit(pixels)()
    assert cosines(found, expected).min() >= bound
    assert found == pytest.approx(expected, abs=0.05 * expected.max())


def test_a_card_that_runs_out_of_memory_gets_smaller_batches(untrained):
    engine = CudaEngine(networks.load_network(*untrained), half=True)
    expected = engine.submit(PIXELS)()
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + 150 * 2**20
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        assert cosines(engine.submit(PIXELS)(), expected).min() > 0.999
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert engine.batch_size < 128


def test_fine_tuning_learns_on_the_card(untrained):
    labels = np.arange(128) % 2
    pixels = PIXELS[:128] // (1 + labels).astype(np.uint8)[:, None, None]
    trainer, settings = Trainer("fast", 1), FineTune(epochs=8, batch_size=16, learning_rate=0.01)
    network = trainer.fine_tune(*untrained, pixels, labels, settings, seed=0)
    assert next(network.parameters()).is_cuda
    logits = trainer.features(network, untrained[0], pixels)["logits"]
    assert np.mean(logits.argmax(axis=1) == labels) > 0.9


def test_extract_runs_through_local_cuda_cluster(untrained, tmp_path):
    pytest.importorskip("dask_cuda")
    from covidscreen.phantoms import write_radiographs
    from tests.support.jobs import Jobs, Listener

    (tmp_path / f"{NAME}.safetensors").write_bytes(untrained[1])
    write_radiographs(tmp_path / "archive", 40, seed=0)
    jobs, listener = Jobs(str(tmp_path / "workspace"), "auto"), Listener()
    result = jobs("extract", tmp_path / "archive", listener, backbones=NAME, weights=tmp_path)
    assert result.summary["counts"]["computed"] == 40
    assert "dask-cuda" in listener.said[0]
    assert "torch-cuda-float16" in next(tmp_path.rglob("zarr.json")).read_text()
