"""The quick checks that find a wrong name or path before any long work."""

from covidscreen.archive.listing import clean_prefixes
from covidscreen.cluster.start import choose_cluster
from covidscreen.errors import InputError
from covidscreen.labels import LabelTable, read_label_table
from covidscreen.options import (
    ArchiveOptions,
    ClusterOptions,
    EvaluateOptions,
    LabelledOptions,
    ScreenOptions,
    ValidateOptions,
)
from covidscreen.options.jobs import RecipeOptions
from covidscreen.storage import Storage, open_storage, read_file
from covidscreen.workspace import Workspace


def preflight(options: ClusterOptions) -> None:
    """Raise what the job would raise in its first moments."""
    from covidscreen.learning.recipes import load_recipe, load_recipes
    from covidscreen.models import find_model

    choose_cluster(options.cluster)
    if isinstance(options, RecipeOptions):
        load_recipe(options.recipe).with_backbones(options.backbones)
    if isinstance(options, EvaluateOptions):
        for name in options.recipe:
            load_recipes(name)
    if isinstance(options, LabelledOptions):
        read_labels(options)
    if isinstance(options, ArchiveOptions):
        _, workspace = open_places(options)
        if isinstance(options, ScreenOptions | ValidateOptions):
            find_model(workspace, options.model)


def open_places(options: ArchiveOptions) -> tuple[Storage, Workspace]:
    archive = open_storage(options.archive, options.archive_profile)
    archive.check(must_exist=True)
    place = open_storage(options.workspace, options.workspace_profile).url
    for prefix in clean_prefixes(options.prefix):
        folder = archive.locate(prefix).rstrip("/")
        if f"{place}/".startswith(f"{folder}/"):
            raise InputError(
                f"The workspace {place} lies inside the archive, which is only ever read. "
                "Choose another with --workspace."
            )
        if prefix and not may_be_empty(options):
            open_storage(folder, options.archive_profile).check(must_exist=True)
    needs_model = isinstance(options, ScreenOptions | ValidateOptions)
    workspace = Workspace.open(options.workspace, options.workspace_profile, create=not needs_model)
    return archive, workspace


def may_be_empty(options: ArchiveOptions) -> bool:
    """A scheduled scan may find its inbox drained; elsewhere an empty folder is a mistake."""
    return isinstance(options, ScreenOptions) and options.new_only


def read_labels(options: LabelledOptions) -> LabelTable | None:
    if options.labels is None:
        return None
    data = read_file(options.labels, options.archive_profile)
    return read_label_table(data, options.labels, options)
