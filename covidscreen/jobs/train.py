"""Fit, audit and calibrate a recipe, and save it as a model's next version."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from covidscreen.evaluation.assessment import Assessment
from covidscreen.evaluation.assessor import Assessor, trained_share
from covidscreen.evaluation.controls import audit_spaces, control_plan, frozen_backbones
from covidscreen.features.backbone import Backbone
from covidscreen.jobs.labelled import Labelled
from covidscreen.jobs.memory_check import check_memory
from covidscreen.jobs.publishing import publish
from covidscreen.jobs.result import JobResult
from covidscreen.jobs.run import Run, job
from covidscreen.learning.fitting import check_rows
from covidscreen.learning.plan import Plan
from covidscreen.learning.recipes import load_recipe
from covidscreen.models import Manifest, save_model
from covidscreen.models.manifest import TrainingData, site_spaces
from covidscreen.models.parts import store_probes, store_seen
from covidscreen.options import TrainOptions
from covidscreen.reports.evaluation import evaluation_page
from covidscreen.reports.tables import as_csv
from covidscreen.screening.reference import choose_overview, describe_site
from covidscreen.training.cohort import Cohort, count_fitted
from covidscreen.training.fitter import Fit, Fitter, Request
from covidscreen.training.splits import Split


@job
def train(options: TrainOptions, run: Run) -> JobResult:
    """Cross-validate and audit a recipe on labelled images, and save the calibrated model."""
    recipe = load_recipe(options.recipe).with_backbones(options.backbones)
    labelled = Labelled.find(run, options, options.modality, options.positive)
    share = trained_share(recipe, options.folds)
    check_rows(recipe, int(share * count_fitted(labelled.files)))
    if options.dry_run:
        return labelled.preview()

    storage = run.workspace.storage
    plan = Plan.of(recipe.with_epochs(options.epochs), storage, options.weights)
    control = control_plan(plan.recipe, frozen_backbones(plan))
    check_memory(run, plan, labelled.files, share)
    check_memory(run, control, labelled.files, 1)
    # A fine-tuned network knows its training images too well to say what is like them.
    frozen = [backbone for backbone, tuned in plan.members if not tuned] or [control.backbones[0]]
    overview = choose_overview(frozen, plan.region)
    for_site = site_spaces(frozen, plan.region, overview, run.mode)
    labelled = labelled.with_features([*audit_spaces(plan, run.mode), *for_site])
    cohort = labelled.cohort()
    fitter = Fitter(cohort, run.store, run.cluster, run.mode, options.seed)

    def fit() -> tuple[Assessment, Fit]:
        assessor = Assessor(fitter, options, labelled.matched_on)
        assessment = assessor.train(plan, options.folds, options.repeats)
        everyone = np.arange(cohort.studies.height)
        refit = Request(control, Split(everyone, everyone[:0]), keep=True)
        return assessment, fitter.fit([refit])[0]

    assessment, fitted_control = run.observer.stage("fit", fit)
    model = _manifest(options.name, labelled, cohort, assessment, fitted_control, frozen, overview)
    return report_model("trainings", labelled, cohort, assessment, save_model(run.workspace, model))


def _manifest(
    name: str,
    labelled: Labelled,
    cohort: Cohort,
    assessment: Assessment,
    control: Fit,
    frozen: list[Backbone],
    overview: Backbone | None,
) -> Manifest:
    run, storage, final = labelled.run, labelled.run.workspace.storage, assessment.final
    assert final is not None
    assert final.fitted.estimator is not None
    for_site = [backbone for backbone in frozen if backbone in final.backbones] or frozen
    region = assessment.recipe.region
    used = list(dict.fromkeys(filter(None, [*final.backbones, *for_site, overview])))
    return Manifest(
        name=name,
        trained_on=TrainingData(
            archive=run.archive.url,
            studies=cohort.studies.height,
            patients=cohort.studies["group"].n_unique() if cohort.unit == "patient" else None,
            positives=int((cohort.labels == 0).sum()),
        ),
        recipe=assessment.recipe,
        classes=cohort.classes,
        modality=labelled.modality,
        backbones=final.backbones,
        controls=control.backbones,
        control_estimator=control.fitted.estimator,
        estimator=final.fitted.estimator,
        probes=store_probes(storage, run.cluster, used, run.mode),
        seen=store_seen(storage, cohort.frames),
        site=describe_site(cohort, for_site, region, overview, run.store, run.mode),
        calibration=assessment.calibration,
        card=assessment.card,
    )


def report_model(
    folder: str,
    labelled: Labelled,
    cohort: Cohort,
    assessment: Assessment,
    model: Manifest | None,
    notes: Mapping[str, object] | None = None,
    remarks: Sequence[str] = (),
) -> JobResult:
    """Publish the card of a model that was saved, or of one that was not.

    `notes` join the summary, and `remarks` its words and the page.
    """
    run, summary = labelled.run, {**assessment.summary(), **(notes or {})}
    lines = [*assessment.lines(), *remarks]
    summary["model"] = model and model.reference
    if model:
        summary["threshold"] = model.calibration.threshold(model.sensitivity)
        lines.append(f"Saved {model.reference}, with threshold {summary['threshold']:.3f}.")
        if model.card.audit.verdict != "passed":
            lines.append("Screening with it will withhold every decision until it is validated.")
    result = labelled.result(summary, lines)
    tables = [("predictions.csv", as_csv(assessment.predictions(cohort))), *labelled.tables()]
    page = partial(
        evaluation_page,
        [assessment],
        labelled.files,
        result.summary,
        run.archive.url,
        remarks=remarks,
    )
    return publish(run, folder, result, tables, page)
