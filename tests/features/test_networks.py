"""Shapes and loading for every backbone that a recipe names. Weights here are untrained."""

import subprocess
import sys

import pytest
import torch
import torchvision

from covidscreen.errors import WeightsError
from covidscreen.features import networks, pretrained
from covidscreen.features.weights import fetch_weights, read_weights, resolve_backbone
from covidscreen.learning.recipes import load_recipes, shipped
from covidscreen.storage import open_storage
from tests.support.jobs import SMALL

LARGE = ("nasnet", "vgg19", "inception_resnet", "densenet201", "resnet101")
MEMBERS = {m.name: m for name in shipped() for r in load_recipes(name) for m in r.backbones}
POOLED_WIDTHS = {"alexnet": 4096, "googlenet": 1024, "shufflenet_v2_x1_0": 1024}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=[pytest.mark.slow] * n.startswith(LARGE)) for n in sorted(MEMBERS)],
)
def test_untrained_backbones_give_their_own_logits_and_a_pooled_vector(name):
    member = MEMBERS[name]
    assert networks.full_name(member.network) == member.network
    backbone, native = (
        networks.describe(member.network, "0" * 64),
        networks.untrained(member.network),
    )
    size = member.size or backbone.size
    backbone = backbone.model_copy(update={"size": size})
    weights = networks.serialise(native)
    pixels = torch.randint(0, 255, (1, size, size), dtype=torch.uint8)
    with torch.inference_mode():
        pooled = networks.load_network(backbone, weights)(pixels)
        assert pooled.shape[1] == POOLED_WIDTHS.get(member.network.split("/")[-1], pooled.shape[1])
        assert pooled.ndim == 2
        if getattr(native, "num_classes", 1000) == 1000:
            network = networks.load_network(
                backbone.model_copy(update={"layer": "logits"}), weights
            )
            # Untrained logits reach billions, where float32 rounding depends on memory layout.
            network, native = network.double(), native.double()
            images = (pixels[:, None] - network.trunk.mean) / network.trunk.std
            assert network(pixels).shape == (1, 1000)
            torch.testing.assert_close(network(pixels), native.eval()(images), atol=1e-3, rtol=1e-3)


def test_torchvisions_own_googlenet_file_gives_torchvisions_own_output(tmp_path):
    theirs = torchvision.models.googlenet(transform_input=True, init_weights=False).eval()
    torch.save(
        theirs.state_dict(), tmp_path / pretrained.published_file_name("torchvision/googlenet")
    )
    storage = open_storage(str(tmp_path / "workspace"))
    backbone = resolve_backbone(storage, "googlenet", str(tmp_path))
    logits = backbone.model_copy(update={"layer": "logits"})
    pixels = torch.randint(0, 255, (1, 224, 224), dtype=torch.uint8)
    transform = networks.torchvision_weights(backbone.name).transforms()
    images = torchvision.transforms.functional.normalize(
        pixels[:, None].expand(1, 3, -1, -1) / 255, transform.mean, transform.std
    )
    with torch.inference_mode():
        ours = networks.load_network(logits, read_weights(storage, backbone))(pixels)
        torch.testing.assert_close(ours, theirs(images))


def test_a_fetched_folder_gives_the_same_weights_as_the_hub(tmp_path):
    fetch_weights(str(tmp_path / "folder"), SMALL)
    offline = resolve_backbone(open_storage(str(tmp_path / "a")), SMALL, str(tmp_path / "folder"))
    assert offline == resolve_backbone(open_storage(str(tmp_path / "b")), SMALL, None)


def test_weights_that_cannot_be_had_are_an_error_and_never_a_substitute(tmp_path):
    storage = open_storage(str(tmp_path / "workspace"))
    (tmp_path / f"{SMALL}.safetensors").write_bytes(networks.serialise(torch.nn.Linear(1, 1)))
    for name, cause in {
        "resnet50.a1_in1k": "weights fetch",
        "resnet5O": "Neither timm nor torchvision",
        "resnet50.nonsense": "resnet50.a1_in1k",
        SMALL: "does not hold weights",
    }.items():
        with pytest.raises(WeightsError, match=cause):
            resolve_backbone(storage, name, str(tmp_path))


def test_engines_load_no_cluster_library_and_no_telemetry():
    script = """
import sys, covidscreen.imaging, covidscreen.learning.fine_tuning
import covidscreen.features.engines.openvino, covidscreen.features.engines.pytorch
heavy = {"dask", "distributed", "zarr", "s3fs", "prefect", "openvino_telemetry"}
assert not [name for name in heavy if sys.modules.get(name)]
"""
    subprocess.run([sys.executable, "-c", script], check=True)
