"""Print covidscreen's speed as a Markdown table. Run it on a quiet machine."""

import argparse
import os
import tempfile
from pathlib import Path

from benchmarks import feed, learning, pacs, scale, scans, studies, throughput, upkeep
from benchmarks.harness import PAIR, Bench
from benchmarks.inputs import Inputs

_TARGETS = [throughput.extract, throughput.jpeg2000, scans.screen, scans.small]
_TARGETS += [throughput.s3, throughput.workers, pacs.pacs, studies.ct_studies, studies.recipes]
_TARGETS += [feed.feed, upkeep.worklist, throughput.gpu]
_OTHERS = [scale.files, scale.catalogue, scale.nights, scale.ct_memory, learning.learning]
_OTHERS += [learning.near_duplicates, learning.fine_tuning]
_OTHERS += [pacs.pacs_rescan, upkeep.upkeep]
_PARTS = {part.__name__: part for part in (*_TARGETS, *_OTHERS)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", help=f"any of {', '.join(_PARTS)}; default: those up to gpu"
    )
    parser.add_argument("--images", type=int, default=1000, help="scales every part")
    parser.add_argument(
        "--pictures", type=Path, help="full-size X-rays to vary, in place of phantoms"
    )
    parser.add_argument("--ct-series", type=Path, help="one real chest CT, in place of a phantom")
    parser.add_argument("--baseline", type=Path, default=Path(__file__).with_name("baseline.py"))
    parser.add_argument(
        "--inputs", type=Path, default=Path("build/bench"), help="kept between runs"
    )
    parser.add_argument("--offline", action="store_true", help="no Prefect, and untrained weights")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(_PARTS):
        parser.error(f"unknown parts: {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(PREFECT_HOME=f"{scratch}/prefect", PREFECT_API_URL="")
        untrained = _untrained_weights(Path(scratch)) if arguments.offline else None
        inputs = Inputs(arguments.inputs, arguments.pictures, arguments.ct_series)
        bench = Bench(inputs, Path(scratch), arguments.images, arguments.baseline, untrained)
        print("| Work | covidscreen; its peer | Ratio | Target |\n|---|---|---|---|")
        for part in [_PARTS[name] for name in arguments.parts] or _TARGETS:
            part(bench)


def _untrained_weights(folder: Path) -> Path:
    from torch import nn

    from covidscreen.features import networks

    for name in PAIR.split(","):
        network = networks.untrained(name)
        # Inception's own random weights overflow float16, so it would be timed in float32.
        for layer in network.modules():
            if name.startswith("inception") and isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, nonlinearity="conv2d")
        (folder / f"{name}.safetensors").write_bytes(networks.serialise(network))
    return folder


if __name__ == "__main__":
    main()
