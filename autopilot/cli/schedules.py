import click

from autopilot.cli.output import json_option, print_json, print_text
from autopilot.models.run import RunState
from autopilot.utils.errors import AutopilotError
lazy from autopilot.core.runs import queue
lazy from autopilot.jobs import logs
lazy from autopilot.signals.schedules import jobs


@click.command("schedule")
@click.argument("name")
@json_option
def run_schedule(name: str, as_json: bool) -> None:
    """Run a schedule now. Its next slot is unchanged.

    \b
    autopilot schedule dream
    """
    logs.configure_logging()
    run = queue.perform_now(
        jobs.SCHEDULE, jobs.require_schedule(name).name, cause="autopilot schedule"
    )
    if as_json:
        print_json({"name": run.name, "state": run.state, "result": run.result})
    if run.state != RunState.SUCCEEDED:
        raise AutopilotError(run.result)
    if not as_json:
        print_text(run.result)
