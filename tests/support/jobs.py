"""Run jobs as the Python API's users do, on the tests' shared workers."""

import io
from dataclasses import dataclass, field, replace
from pathlib import Path

import polars as pl
import pydicom

import covidscreen
from covidscreen import options
from covidscreen.phantoms import write_labels, write_radiographs
from covidscreen.progress import Observer
from covidscreen.storage import open_storage, read_file

SMALL = "resnet18.a1_in1k"
PAIR = f"{SMALL},mobilenetv2_100.ra_in1k"


@dataclass
class Listener(Observer):
    said: list = field(default_factory=list)
    done: dict = field(default_factory=dict)

    @property
    def activities(self):
        return set(self.done)

    def say(self, message):
        self.said.append(message)

    def progress(self, activity, done, total):
        self.done[activity] = done


@dataclass(frozen=True)
class Jobs:
    workspace: str
    cluster: str

    def __call__(self, job, archive, observer=None, **settings):
        model = getattr(options, f"{job.capitalize()}Options")
        settings = {"workspace": self.workspace, "cluster": self.cluster} | settings
        settings = {k: str(v) if isinstance(v, Path) else v for k, v in settings.items()}
        return getattr(covidscreen, job)(model(archive=str(archive), **settings), observer)

    def screen(self, archive, observer=None, **settings):
        """Without pictures, unless asked."""
        defaults = {"model": "phantom@1", "thumbnails": 0, "heatmaps": 0}
        return self("screen", archive, observer, **defaults | settings)

    def at(self, workspace):
        return replace(self, workspace=str(workspace))


def labelled_phantoms(folder, count, **settings):
    """Gives the archive and its label table."""
    labels = folder.with_suffix(".csv")
    write_labels(labels, write_radiographs(folder, count, **settings))
    return folder, labels


def edit(file, target=None, **tags):
    dataset = pydicom.dcmread(file)
    for name, value in tags.items():
        setattr(dataset, name, value)
    dataset.save_as(target or file)


def output(result, name):
    return read_file(f"{result.summary['output']}/{name}")


def table(result, name):
    if name.endswith(".parquet"):
        return pl.read_parquet(output(result, name))
    return pl.read_csv(io.BytesIO(output(result, name)), infer_schema_length=None)


def upload(folder, url):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    storage = open_storage(url)
    storage.map(lambda path: storage.write(str(path.relative_to(folder)), path.read_bytes()), files)
    return url
