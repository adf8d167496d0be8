"""Whole scans with the shipped recipes, against version 0.1.0, a plain script and each other."""

import os
from pathlib import Path

from benchmarks.harness import Bench, row
from benchmarks.inputs import label_by_parity
from covidscreen.learning.recipes import load_recipe
from covidscreen.phantoms import write_ct_studies, write_labels

_OTHER = 1000


def ct_studies(bench: Bench) -> None:
    training = bench.scratch / "ct-training"
    write_labels(training.with_suffix(".csv"), write_ct_studies(training, 40, seed=18))
    ours, released = (
        _trained(bench, training, training.with_suffix(".csv"), released=first)
        for first in (False, True)
    )
    source = "real" if bench.inputs.series else "phantom"
    for kind, name, studies, target in (
        ("chest", f"{source} 2 mm chest CT", bench.images // 50, "2.5"),
        ("trunk", "1 mm phantoms from neck to pelvis", bench.images // 60, "8"),
    ):
        slices, studies = bench.inputs.slices_of(kind), max(studies, 3)
        now, before = (3600 * _rate(bench, kind, studies, slices, one) for one in (ours, released))
        measured = f"{now:,.0f} studies an hour; "
        row(f"`screen`, {name}, against 0.1.0", f"{measured}{before:,.0f}", now / before, target)
        if kind == "chest":
            backbones = ",".join(member.name for member in load_recipe("default").backbones)
            plain = 3600 * bench.baseline_rate(kind, 3 * slices, backbones=backbones) / slices
            row("The same, against plain", f"{measured}{plain:,.0f}", now / plain, "12")


def recipes(bench: Bench) -> None:
    training = bench.inputs.archive("xray", range(300_000, 300_080))
    labels = label_by_parity(training.iterdir(), bench.scratch / "labels.csv")
    default, released, quick = (
        _rate(bench, "xray", 2 * bench.images, 1, _trained(bench, training, labels, **settings))
        for settings in ({}, {"released": True}, {"recipe": "quick"})
    )
    measured = f"{default:.1f} images/s; {released:.1f}"
    row("`screen`, X-rays against 0.1.0", measured, default / released, "0.92")
    measured = f"{quick:.1f} images/s; {default:.1f}"
    row("`screen`, X-rays, the `quick` recipe against `default`", measured, quick / default, "2")


def _trained(bench: Bench, archive: Path, labels: Path, released: bool = False, **settings) -> dict:
    """The settings of a `screen` with a new model."""
    place = {"workspace": bench.workspace(), "released": released}
    bench.job("train", archive, labels=labels, name="m", **place, **settings)
    return place | {"model": "m", "heatmaps": 0, "thumbnails": 0}


def _rate(bench: Bench, kind: str, studies: int, files_a_study: int, scan: dict) -> float:
    """Studies a second. Start-up is the time of the same command on a few other studies."""
    few = 1 if files_a_study > 1 else 16
    starts = (_OTHER * few * 100, _OTHER * few * 200, 0)
    archives = [
        bench.inputs.archive(kind, range(start * files_a_study, (start + count) * files_a_study))
        for start, count in zip(starts, (few, few, studies), strict=True)
    ]
    os.sync()
    _, (start_up, _), (seconds, summary) = (bench.job("screen", one, **scan) for one in archives)
    assert summary["studies"] >= 0.98 * studies, summary
    assert summary["counts"]["cached"] == summary["counts"]["failed"] == 0, summary
    return (studies - few) / (seconds - start_up)
