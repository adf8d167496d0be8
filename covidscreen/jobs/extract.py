"""Store the features of every usable image in an archive, and say what the archive holds."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import polars as pl

from covidscreen.archive.catalogue import KEY
from covidscreen.archive.frames import frames_of
from covidscreen.archive.status import ELIGIBLE
from covidscreen.archive.studies import study_name
from covidscreen.archive.tables import SCANNED
from covidscreen.errors import InputError, RecipeError
from covidscreen.features.backbone import TORCHVISION, Space
from covidscreen.features.export import export_features
from covidscreen.features.store import Rows
from covidscreen.jobs.counts import counted_result, unless_folders_unread
from covidscreen.jobs.publishing import publish
from covidscreen.jobs.result import JobResult
from covidscreen.jobs.run import Run, job
from covidscreen.jobs.stages import (
    describe_files,
    extract_features,
    list_files,
    read_new_studies,
    select_files,
)
from covidscreen.learning.plan import Plan
from covidscreen.learning.recipes import load_recipe
from covidscreen.options import ExtractOptions
from covidscreen.quality import check_lungs
from covidscreen.reports.inventory import inventory_of, inventory_page
from covidscreen.reports.tables import as_csv, left_out_table
from covidscreen.storage import Storage, open_storage


class Extracted(NamedTuple):
    """An archive's SCANNED files after the lung check, with `view`, and their spaces."""

    files: pl.DataFrame
    spaces: list[Space]


@job
def extract(options: ExtractOptions, run: Run) -> JobResult:
    """Compute and store a recipe's features for an archive, so that later jobs find them ready."""
    place = _export_place(options, run)
    files, spaces = extract_recipe(options, run, frozen=place is not None)
    summary, lines = {"spaces": [space.key for space in spaces]}, []
    if place:
        images, arrays = locate_features(run, files, spaces)
        export_features(place, run.store, arrays, images)
        lines.append(f"The features of {images.height:,} images are in {place.url}")
    exported = {"export": place.url} if place else {}
    result = counted_result(files, summary | exported, lines, options.max_failed)
    result, inventory = unless_folders_unread(result, files), inventory_of(files)
    tables = [left_out_table(files), ("inventory.csv", as_csv(inventory))]
    page = partial(inventory_page, files, result.summary, run.archive.url)
    return publish(run, "extractions", result, tables, page)


def extract_recipe(options: ExtractOptions, run: Run, *, frozen: bool) -> Extracted:
    """The archive's files, with their features stored. `frozen` refuses a recipe that has none."""
    recipe = load_recipe(options.recipe).with_backbones(options.backbones)
    if frozen and recipe.is_fine_tuned:
        raise RecipeError(f"{recipe.name} is fine-tuned, so it has no features without labels.")
    spaces = Plan.of(recipe, run.workspace.storage, options.weights).spaces(run.mode)
    files = list_files(run, options.modality)
    computed = read_new_studies(run, files, options.modality, spaces)
    files = describe_files(run, files, briefly=True)
    files = select_files(run, files, options.modality, computed=computed)
    files = SCANNED.extended("extracted files", {"view": pl.Categorical()}).of(files)
    run = replace(run, verify=run.verify or options.verify)
    usable = partial(check_lungs, store=run.store, mode=run.mode, modality=options.modality)
    return Extracted(usable(extract_features(run, files, spaces, usable=usable)), spaces)


def locate_features(
    run: Run, files: pl.DataFrame, spaces: Sequence[Space]
) -> tuple[pl.DataFrame, dict[str, Rows]]:
    """The usable images (`path`, `study`, `frame`), and each backbone's rows for them."""
    if not files.select(ELIGIBLE.any()).item():
        raise InputError("The archive has no usable chest image. `covidscreen extract` says why.")
    firsts = files.filter(ELIGIBLE).unique("study_key").select("study_key", *KEY, "path", "format")
    names = run.catalogue.with_study_texts(firsts).select("study_key", study=study_name())
    frames = frames_of(files, "path").join(names, "study_key").sort("path", "frame")
    networks = [space.backbone.name.removeprefix(TORCHVISION) for space in spaces if space.backbone]
    arrays = {
        f"{name}-{number}" if networks.count(name) > 1 else name: run.store.locate(space, frames)
        for number, (name, space) in enumerate(zip(networks, spaces, strict=True), 1)
    }
    return frames.select("path", "study", "frame"), arrays


def _export_place(options: ExtractOptions, run: Run) -> Storage | None:
    if not options.export:
        return None
    place = open_storage(options.export, options.workspace_profile, options.max_outage)
    place.check(must_exist=False)
    if f"{place.url}/".startswith(f"{run.archive.url}/"):
        raise InputError(f"{place.url} lies inside the archive, which is only ever read.")
    if place.names(""):
        raise InputError(f"{place.url} is not empty. Delete it, or export to another place.")
    return place
