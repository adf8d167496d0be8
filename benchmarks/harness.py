"""Run a command as a user would, and time it."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.inputs import Inputs

PAIR = "resnet50.a1_in1k,inception_v3.tv_in1k"
# Without Prefect: the same job through the Python API.
_API = """
import json, sys, covidscreen, covidscreen.options as options
job, settings = sys.argv[1], sys.argv[2]
model = getattr(options, job.title() + "Options")
print(json.dumps(getattr(covidscreen, job)(model.model_validate_json(settings)).summary))
"""
_STARTER_FILES = 16
# CT is thinned to 5 mm, and its end slices hold too little lung.
_SHARE_USED = {"ct": 0.75, "chest": 0.25}
COMMAND = Path(sys.executable).with_name("covidscreen")


def timed(*command: object) -> tuple[float, dict]:
    """The wall time, and the JSON object that ends standard output."""
    started = time.perf_counter()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    seconds = time.perf_counter() - started
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))}\n{done.stdout}{done.stderr}")
    return seconds, json.loads(done.stdout or "{}")


def row(work: str, measured: str, ratio: float | None = None, target: str = "") -> None:
    print(
        f"| {work} | {measured} | {'' if ratio is None else f'{ratio:.2f}'} | {target} |",
        flush=True,
    )


@dataclass(frozen=True)
class Bench:
    inputs: Inputs
    scratch: Path
    images: int
    baseline: Path
    untrained: Path | None

    def workspace(self) -> str:
        return tempfile.mkdtemp(dir=self.scratch)

    def job(
        self, job: str, archive: object, *, api: bool = False, released: bool = False, **settings
    ) -> tuple[float, dict]:
        """With `released`, the command is that of version 0.1.0."""
        settings |= {"weights": self.untrained} if self.untrained else {}
        if api or self.untrained:
            settings = {
                k: [v] if (job, k) == ("evaluate", "backbones") else v for k, v in settings.items()
            }
            encoded = json.dumps({"archive": archive} | settings, default=str)
            return timed(sys.executable, "-c", _API, job, encoded)
        flags = [
            f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
            for name, value in settings.items()
        ]
        code = self._released_code() if released else []
        return timed(*code, COMMAND, job, archive, "--json", *flags)

    def _released_code(self) -> list[str]:
        from tests.support.released import unpack_release

        folder = self.scratch / "released"
        if not folder.exists():
            unpack_release(folder)
        return ["env", f"PYTHONPATH={folder}:{folder / 'flows'}"]

    def rate(self, kind: str, count: int, place=str, **settings) -> tuple[float, float]:
        """Files a second of `extract`, and its start-up: a run on 16 other files, or one study."""
        few = self.inputs.slices_of(kind) if kind == "chest" else _STARTER_FILES
        start = 100_000 * (few if kind == "chest" else 1)
        settings = {"workspace": self.workspace(), "backbones": PAIR} | settings
        first, second, large = (
            place(self.inputs.archive(kind, numbers))
            for numbers in (
                range(start, start + few),
                range(2 * start, 2 * start + few),
                range(count),
            )
        )
        os.sync()
        self.job("extract", first, **settings)
        start_up, _ = self.job("extract", second, **settings)
        seconds, summary = self.job("extract", large, **settings)
        assert summary["counts"]["computed"] >= _SHARE_USED.get(kind, 0.98) * count, summary
        assert summary["counts"]["cached"] == summary["counts"]["failed"] == 0, summary
        return (count - few) / (seconds - start_up), start_up

    def baseline_rate(self, kind: str, count: int, *flags: str, backbones: str = PAIR) -> float:
        archive = self.inputs.archive(kind, range(count))
        flags += ("--untrained",) if self.untrained else ()
        _, found = timed(sys.executable, self.baseline, archive, "--backbones", backbones, *flags)
        return found["images"] / found["seconds"]
