import click

from autopilot.cli.output import print_text
from autopilot.core.issues import lifecycle, links
from autopilot.models import OWNER


@click.command("link")
@click.argument("key")
@click.argument("url")
@click.argument("title")
@click.option("--subtitle", default="", help="A second line, such as the link's state.")
def add_link(key: str, url: str, title: str, subtitle: str) -> None:
    """Add a link to an issue. If it already has URL, update the title.

    \b
    autopilot link L1 https://example.com/brief "Launch brief" --subtitle Draft
    """
    issue = lifecycle.require_issue(key)
    links.attach_link(issue, url, title, subtitle, actor=OWNER)
    print_text(f"Linked on {issue.key}.")
