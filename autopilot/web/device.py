"""Routes for the browser itself: which issue it displays, and the home-screen manifest."""

from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from autopilot.core.issues import lifecycle
from autopilot.core.notifications import presence
from autopilot.web import address
from autopilot.web.routing import ActionResult, Fields, build_action_route


def record_presence(fields: Fields) -> ActionResult:
    issue = lifecycle.require_issue(fields.get("key", ""))
    if fields.get("viewing") == "true":
        presence.record_view(issue)
    else:
        presence.end_view(issue)
    return ActionResult("", "/")


async def get_manifest(request: Request) -> JSONResponse:
    """An installed app may have its own cookie store, so it starts at the sign-in link."""
    manifest = {
        "id": "/",
        "name": "Autopilot",
        "start_url": address.build_sign_in_path(address.load_keys().secret),
        "scope": "/",
        "display": "standalone",
        "icons": [
            {"src": f"/static/icon-{size}.png", "sizes": f"{size}x{size}", "type": "image/png"}
            for size in (192, 512)
        ],
    }
    return JSONResponse(manifest, media_type="application/manifest+json")


ROUTES = [build_action_route("/presence", record_presence), Route("/manifest", get_manifest)]
