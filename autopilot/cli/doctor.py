import click

from autopilot.cli.output import json_option, print_json, print_text
lazy from autopilot.core.health.checks import Check
lazy from autopilot.maintenance.doctor import run_checks


def print_check(check: Check) -> None:
    label, color = (
        ("ok", "green") if check.ok else ("next", "yellow") if check.optional else ("FAIL", "red")
    )
    click.secho(f"{label:<5}", fg=color, nl=False)
    remedy = f"\n     → {check.remedy}" if check.remedy and not check.ok else ""
    print_text(f"{check.name}: {check.detail}{remedy}")


def _serialize_check(check: Check) -> dict[str, object]:
    fields = {"name": check.name, "ok": check.ok, "detail": check.detail}
    return fields | {"mend": check.remedy, "optional": check.optional}


@click.command("doctor")
@json_option
def check_installation(as_json: bool) -> None:
    """Check the installation, and print a remedy for each failed check.

    \b
    autopilot doctor
    """
    checks = run_checks(quick=False)
    if as_json:
        print_json([_serialize_check(check) for check in checks])
    else:
        for check in checks:
            print_check(check)
    if any(check.is_error for check in checks):
        raise click.exceptions.Exit(1)
