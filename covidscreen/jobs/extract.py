"""Store the features of every usable image in an archive."""

from covidscreen.archive.catalogue import NOT_FOR_SCANS
from covidscreen.archive.selection import select_for_scan
from covidscreen.jobs.result import JobResult
from covidscreen.jobs.run import start_run
from covidscreen.learning.plan import Plan
from covidscreen.learning.recipes import load_recipe
from covidscreen.options import ExtractOptions
from covidscreen.progress import Observer
from covidscreen.reports.tables import left_out_table


def extract(options: ExtractOptions, observer: Observer | None = None) -> JobResult:
    recipe = load_recipe(options.recipe).with_backbones(options.backbones)
    with start_run(options, observer) as run:
        spaces = Plan.of(recipe, run.workspace.storage, options.weights).spaces(run.mode)
        files = run.describe(run.list_files(), NOT_FOR_SCANS)
        files = run.recall_contents(select_for_scan(files, options.modality))
        if options.verify:
            run.observer.say(f"{run.verify(files, spaces)} damaged block(s) were found.")
        files = run.with_features(files, spaces, lambda done: done)
        result = run.result(files, {"spaces": [space.key for space in spaces]}, [])
        return run.publish("extractions", result, [left_out_table(files)])
