import click

from autopilot.cli.output import json_option, print_json, print_text
lazy from autopilot.integrations.linear.mirror.team_setup import initialise_team


@click.command("init")
@json_option
def set_up_team(as_json: bool) -> None:
    """Create the Linear team's statuses, projects and labels. Safe to repeat.

    \b
    autopilot config set linear_team AP
    autopilot init
    """
    created = initialise_team()
    if as_json:
        print_json({"made": created})
    else:
        print_text(
            f"Made in Linear: {', '.join(created)}." if created else "Linear has all that it needs."
        )
