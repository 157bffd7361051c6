"""The list of issues that need the owner, and the pane that shows one of them."""

from autopilot.core.queries import board
from autopilot.web.pages import issue
from autopilot.web.pages.board import add_retained_cards
from autopilot.web.routing import Fields, View, build_page_route

MAX_ROWS = 200


def show_inbox(fields: Fields) -> View:
    workstream = fields.get("workstream", "")
    cards = add_retained_cards(board.query_inbox(workstream, MAX_ROWS), fields)
    values = {
        "rows": list(filter(board.is_in_inbox, cards)),
        "total": board.count_inbox(workstream),
        "snoozed_count": sum(board.count_snoozed(workstream).values()),
    }
    return View("inbox.html", values | {"workstream": workstream})


def show_pane(fields: Fields) -> View:
    return View("inbox_pane.html", issue.show_conversation(fields).values)


ROUTES = [
    build_page_route("/inbox", show_inbox),
    build_page_route("/issues/{key}/pane", show_pane),
]
