"""The commands that run a job as a Prefect flow."""

import gc
import os
from collections.abc import Callable

import covidscreen.options
from covidscreen.cluster.preload import OBJECTS_BETWEEN_COLLECTIONS
from covidscreen.jobs.result import JobResult
from covidscreen.options import ClusterOptions
from covidscreen_flows.cli import terminal
from covidscreen_flows.cli.signatures import Json, takes
from covidscreen_flows.server.process import ServerProcess


def job_command(job: str, server: ServerProcess) -> Callable[..., int]:
    def command(options: ClusterOptions, *, json: Json = False) -> int:
        with terminal.stdout_reserved():
            result = _run(job, options, server)
        _report(result, json)
        return result.exit_code

    return takes(getattr(covidscreen.options, f"{job.title()}Options"), command)


def _run(job: str, options: ClusterOptions, server: ServerProcess) -> JobResult:
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    os.environ.setdefault("PREFECT_INTERNAL_LOGGING_LEVEL", "CRITICAL")
    # Imports make many objects and no garbage.
    gc.disable()
    from covidscreen.jobs.preflight import preflight

    preflight(options)
    from covidscreen_flows import flows
    from covidscreen_flows.running import Attendant, attendant
    from covidscreen_flows.server.connection import connected

    getattr(covidscreen, job)
    gc.freeze()
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    gc.enable()
    with connected(server), terminal.watching() as observer:
        attendant.set(present := Attendant(observer))
        state = getattr(flows, job)(options, return_state=True)
    if isinstance(present.outcome, JobResult):
        return present.outcome
    raise present.outcome or RuntimeError(state.message)


def _report(result: JobResult, json: bool) -> None:
    summary = result.summary | ({"error": result.failure} if result.failure else {})
    terminal.answer(summary, [*result.lines, *result.private_lines], json)
    if json and result.private_lines:
        terminal.remark("\n".join(result.private_lines))
    if result.failure:
        terminal.remark(f"Error: {result.failure}")
