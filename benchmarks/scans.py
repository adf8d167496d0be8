"""Whole scans, start-up included, through each interface."""

import sys
import time
from pathlib import Path
from statistics import median

from benchmarks.harness import PAIR, Bench, row, timed
from benchmarks.inputs import label_by_parity

_TRAINING = range(300_000, 300_080)
_SMALL, _REPEATS = 20, 5


def _trained_workspace(bench: Bench) -> str:
    workspace, training = bench.workspace(), bench.inputs.archive("xray", _TRAINING)
    labels = label_by_parity(training.iterdir(), bench.scratch / "labels.csv")
    bench.job("train", training, labels=labels, backbones=PAIR, name="m", workspace=workspace)
    return workspace


def _small_archives(bench: Bench, first: int) -> list[Path]:
    starts = range(first, first + _SMALL * _REPEATS, _SMALL)
    return [bench.inputs.archive("xray", range(start, start + _SMALL)) for start in starts]


def screen(bench: Bench) -> None:
    scan = {"model": "m", "workspace": _trained_workspace(bench)}
    large, other = bench.inputs.archive("xray", range(2 * bench.images)), bench.workspace()
    bench.job("extract", bench.inputs.archive("xray", _TRAINING), backbones=PAIR, workspace=other)
    alone, _ = bench.job("extract", large, backbones=PAIR, workspace=other)
    whole, _ = bench.job("screen", large, heatmaps=0, **scan)
    work = f"`screen` against `extract`, {2 * bench.images:,} images"
    row(work, f"{whole:.1f} s; {alone:.1f} s", whole / alone, "at most 1.15")
    without, heated = (bench.job("screen", large, heatmaps=n, **scan)[0] for n in (0, 12))
    row("Twelve heatmaps, with the start of their workers", f"{heated - without:.1f} s")


def small(bench: Bench) -> None:
    scan = {"model": "m", "workspace": _trained_workspace(bench)}
    flow = [sys.executable, Path(__file__).with_name("trivial_flow.py"), scan["workspace"], "m"]
    scans, trivial = [], {"ephemeral": [], "built-in": []}
    for archive in _small_archives(bench, 400_000):
        scans.append(bench.job("screen", archive, **scan)[0])
        for server, seconds in trivial.items():
            seconds.append(timed(*flow, server)[0])
    shell = median(scans)
    for server, seconds in trivial.items():
        work = f"A whole `screen` of {_SMALL} images against a trivial flow on the {server} server"
        row(work, f"{shell:.1f} s; {median(seconds):.1f} s", shell / median(seconds), "at most 1.5")
    others = {
        "the Python API": [
            bench.job("screen", archive, api=True, **scan)[0]
            for archive in _small_archives(bench, 500_000)
        ],
        "the Prefect UI": _deployed_runs(bench, _small_archives(bench, 600_000), scan["workspace"]),
    }
    for interface, seconds in others.items():
        work = f"That `screen` from {interface} against the command line"
        row(work, f"{median(seconds):.1f} s; {shell:.1f} s", median(seconds) / shell)


def _deployed_runs(bench: Bench, archives: list[Path], workspace: str) -> list[float]:
    """From the request that the form's Submit sends until the run is Completed."""
    from tests.flows.harness import serving

    seconds = []
    with serving(Path(bench.workspace()), workspace) as service:
        for archive in archives:
            started = time.perf_counter()
            state = service.final_state(
                service.start_run("screen", archive=str(archive), model="m")
            )
            assert state["type"] == "COMPLETED", state
            seconds.append(time.perf_counter() - started)
    return seconds
