"""Score an archive's studies with a saved model, and report a worklist."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import polars as pl

from covidscreen.archive.catalogue import archive_id
from covidscreen.archive.copies import exclude_copies
from covidscreen.archive.frames import frames_of
from covidscreen.archive.selection import within_dates
from covidscreen.archive.status import ELIGIBLE
from covidscreen.archive.tables import SCANNED
from covidscreen.errors import InputError
from covidscreen.jobs.counts import (
    count_files,
    count_planned,
    counted_result,
    left_out_lines,
    unless_folders_unread,
)
from covidscreen.jobs.delivery import check_destination, queue_results, send_results
from covidscreen.jobs.freeing import free_memory
from covidscreen.jobs.guards import guarded, unmatched_prefixes
from covidscreen.jobs.issuing import in_turn
from covidscreen.jobs.result import JobResult
from covidscreen.jobs.run import Run, job
from covidscreen.jobs.scan_report import publish_scan, update_worklist
from covidscreen.jobs.stages import (
    describe_files,
    extract_features,
    list_files,
    read_new_studies,
    select_files,
)
from covidscreen.models import Manifest, find_model
from covidscreen.models.parts import read_probes
from covidscreen.monitoring.suspension import why_suspended
from covidscreen.options import ScreenOptions
from covidscreen.progress import Observer
from covidscreen.quality import check_lungs
from covidscreen.reports.scan import ScanReport
from covidscreen.scoring.studies import to_log_odds
from covidscreen.screening.outcomes import RESEARCH_MARK, combine, decide
from covidscreen.screening.receipts import Receipts
from covidscreen.screening.scoring import estimator_of, score_frames
from covidscreen.screening.site import SiteCheck, SiteFindings
from covidscreen.screening.tables import SCORED_FRAMES

_UNUSED_AFTER_EXTRACTION = ("series_key", "sketch", "thickness")
_SET_BY_LUNG_CHECK = ("used_frames", "is_ct", "chest_sign")


@in_turn
@job
def screen(options: ScreenOptions, run: Run) -> JobResult:
    """Score an archive's studies with a saved model, decide those it can, and write a worklist."""
    result = _scan(options, run)
    if options.issues:
        # Only now, as the worklist of a first scan is as large as the scan's own tables.
        free_memory(result.summary["counts"]["found"])
        result = update_worklist(options, run, result)
    return result if options.dry_run else send_results(options, run, result)


def _scan(options: ScreenOptions, run: Run) -> JobResult:
    model, storage = find_model(run.workspace, options.model), run.workspace.storage
    modality = model.modality_given(options.modality)
    undecided = _check_model(options, run, model)
    check_destination(options, run)

    files = list_files(run, modality, options.since, options.until)
    unmatched = unmatched_prefixes(options, run, files)
    spaces, probes, computed = model.spaces(run.mode), read_probes(storage, model), None
    if not options.dry_run:
        run.cluster.meanwhile(partial(estimator_of, storage, model.estimator))
        computed = read_new_studies(run, files, modality, spaces, probes, _period(options))
    files, notes = _in_period(options, describe_files(run, files, briefly=True), run.observer)
    files = SCANNED.of(select_files(run, files, modality, computed=computed))
    everything, receipts = count_files(files), None
    if options.new_only:
        receipts = Receipts.read(storage, options.scan, model, archive_id(run.archive))
        files = files.filter(receipts.states(exclude_copies(files))["due"])
    if options.dry_run:
        return _preview(files, notes)

    counts = Counter(everything)
    counts.subtract(count_files(files))
    usable = partial(check_lungs, store=run.store, mode=run.mode, modality=modality)
    files = extract_features(run, files, spaces, probes, usable=usable)
    files = files.drop(_UNUSED_AFTER_EXTRACTION)
    if not options.send_to:
        files = files.drop("instance_key")
    is_fresh = pl.repeat(True, files.height, eager=True)
    if receipts:
        # A file that was only touched or moved turns out, once read, to be nothing new.
        states = receipts.states(files)
        counts.update(count_files(files.filter(~states["due"])))
        files, is_fresh = files.filter(states["due"]), ~states.filter("due")["unchanged"]

    check = SiteCheck(model.site, run.store, run.mode, archive_id(run.archive), run.cluster)
    checked, files = usable(files), files.drop(_SET_BY_LUNG_CHECK)
    report, site = run.observer.stage(
        "score", partial(_score, options, run, model, undecided, check, checked)
    )
    summary, fresh = report.summary() | notes, report.files.filter(is_fresh)
    counts.update(count_files(report.files))
    result = counted_result(fresh, summary, _lines(summary), options.max_failed, dict(counts))
    result = unless_folders_unread(result, files)
    is_first = receipts is None or receipts.latest.is_empty()
    result = guarded(
        result, options, files.filter(is_fresh), report.studies, unmatched, is_first=is_first
    )

    result = publish_scan(options, run, report, result)
    queue_results(options, run, report)
    check.remember(site)
    if receipts and options.issues:
        free_memory(files.height)
        receipts.write(files, report.studies)
    return result


def _score(
    options: ScreenOptions,
    run: Run,
    model: Manifest,
    undecided: str | None,
    check: SiteCheck,
    files: pl.DataFrame,
) -> tuple[ScanReport, SiteFindings]:
    free_memory(files.height)
    frames = frames_of(files)
    files.drop_in_place("used_frames")  # In place, or the caller's table would keep it in memory.
    probabilities, unfamiliarity = score_frames(model, frames, run.store, run.cluster, run.mode)
    frames = frames.with_columns(log_odds=to_log_odds(probabilities), unfamiliarity=unfamiliarity)
    del probabilities, unfamiliarity
    free_memory(files.height)
    studies = combine(files, SCORED_FRAMES.of(frames), model, run.catalogue)
    free_memory(files.height)
    site = check.run(studies, frames)
    frames = frames.drop("content", "unfamiliarity")
    sensitivity = options.sensitivity or model.sensitivity
    cut = model.calibration.cut(sensitivity)
    report = ScanReport(
        name=options.scan,
        archive=run.archive.url,
        model=model,
        sensitivity=sensitivity,
        research=options.research,
        files=files,
        frames=frames,
        studies=decide(studies, site.by_study, model, cut, undecided, research=options.research),
        site=site.parts,
    )
    return report, site


def _check_model(options: ScreenOptions, run: Run, model: Manifest) -> str | None:
    """Why the model may give no decision in this scan, if it may not."""
    if options.sensitivity and not model.calibration.supports(options.sensitivity):
        positives = model.calibration.positive_patients
        raise InputError(
            f"{model.reference} was calibrated on {positives} positive patients, which support a "
            f"--sensitivity of at most {positives * 1000 // (positives + 1) / 1000}."
        )
    run.observer.say(f"Screening with {model.reference}.")
    stopped = why_suspended(run.workspace.storage, options.scan, archive_id(run.archive), model)
    undecided = model.why_undecided or stopped
    if undecided and not options.research:
        run.observer.say(
            f"For now every decision will be withheld: {undecided}. Studies are still scored and "
            "ranked. Run `covidscreen validate` on this site's labelled images."
        )
    return undecided


def _period(options: ScreenOptions) -> Callable[[pl.DataFrame], pl.DataFrame] | None:
    """A function that keeps the studies of the scan's dates, if it names any."""
    if not (options.since or options.until):
        return None
    undated = options.undated == "include"
    return partial(within_dates, since=options.since, until=options.until, undated=undated)


def _in_period(
    options: ScreenOptions, files: pl.DataFrame, observer: Observer
) -> tuple[pl.DataFrame, dict[str, int]]:
    if (period := _period(options)) is None:
        return files, {}
    undated = files.select((ELIGIBLE & pl.col("study_date").is_null()).sum()).item()
    include, inside = options.undated == "include", period(files)
    outside = files.height - inside.height
    observer.say(f"{outside:,} files are left out by date.")
    if undated:
        fate = "included; --undated skip leaves them out" if include else "among them"
        observer.say(f"{undated:,} images have no study date and are {fate}.")
    return inside, {"outside_dates": outside, "undated": undated}


def _preview(files: pl.DataFrame, notes: dict[str, int]) -> JobResult:
    counts = count_planned(files)
    studies = files.select(pl.col("study_key").filter(ELIGIBLE).n_unique()).item()
    line = "Would screen {studies:,} studies. Of {found:,} files, {computed:,} are yet to be read, "
    line += "{excluded:,} are excluded and {failed:,} are unreadable."
    summary = {"dry_run": True, "output": None, "counts": counts, "studies": studies, **notes}
    return JobResult(summary, (line.format(studies=studies, **counts),), left_out_lines(files))


def _lines(summary: dict[str, Any]) -> list[str]:
    outcomes = ", ".join(f"{count:,} {name}" for name, count in summary["outcomes"].items())
    lines = [f"{summary['studies']:,} studies: {outcomes}."]
    if withheld := [f"{name} {count:,}" for name, count in summary["withheld"].items() if count]:
        lines.append(f"Decisions withheld, by reason: {', '.join(withheld)}.")
    if summary["research"]:
        lines.append(f"{RESEARCH_MARK}: decisions were given that would have been withheld.")
    return lines
