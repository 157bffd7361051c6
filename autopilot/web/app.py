"""The ASGI application: all routes, wrapped in access control."""

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from autopilot.utils import paths
from autopilot.web import device, live, routing
from autopilot.web.access_control import AccessControl
from autopilot.web.pages import (
    board,
    changes,
    decisions,
    edits,
    files,
    health,
    inbox,
    issue,
    report,
)


def create_app() -> ASGIApp:
    pages = Starlette(
        routes=[
            Route("/events", live.stream_events),
            *device.ROUTES,
            *board.ROUTES,
            *inbox.ROUTES,
            *issue.ROUTES,
            *edits.ROUTES,
            *files.ROUTES,
            *changes.ROUTES,
            *decisions.ROUTES,
            *health.ROUTES,
            *report.ROUTES,
        ],
        exception_handlers={HTTPException: routing.render_exception},
        max_body_size=routing.MAX_REQUEST_BYTES,
    )
    static_files = StaticFiles(directory=paths.PACKAGE / "web" / "static")
    return AccessControl(pages, Starlette(routes=[Mount("/static", static_files)]))
