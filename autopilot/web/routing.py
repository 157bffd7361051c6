"""Routes for synchronous page and action functions.

They run on small thread pools, because each thread keeps a database connection. Pages share one
thread, so that only one competes with the engine for the GIL, however many tabs are open.
"""

import asyncio
import hashlib
import json
import logging
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.routing import Route

from autopilot.models import db
from autopilot.models.database import format_user_error
from autopilot.models.form_submission import FormSubmission
from autopilot.settings.secrets import redact_secrets
from autopilot.utils import clock
from autopilot.utils.errors import AutopilotError
from autopilot.web import live, rendering

log = logging.getLogger(__name__)
CAUSE = "on the board"
MAX_REQUEST_BYTES = 4 * 2**20  # fits the longest description in any writing system
Fields = Mapping[str, str]  # from the path, and from the query or the form
_TOKEN_LIFETIME = timedelta(days=30)
_TOKENLESS_LIFETIME = timedelta(seconds=5)  # a script may repeat a post on purpose
_MAX_CACHED_RESPONSES = 10
_response_cache: dict[tuple[str, str], Response] = {}
_page_executor = ThreadPoolExecutor(1, "page")
_slow_page_executor = ThreadPoolExecutor(3, "slow-page")  # a session can make git or tmux hang
_action_executor = ThreadPoolExecutor(2, "action")


@dataclass(frozen=True)
class View:
    template: str
    values: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class ActionResult:
    """The message for the owner, and the path of the page that shows the result."""

    message: str
    page: str
    undo: str = ""  # what `/undo` takes to revert the action


def build_page_route(
    path: str, view: Callable[[Fields], View | Response], *, slow: bool = False
) -> Route:
    def render_view(request: Request, fields: Fields) -> Response:
        version = live.changes.version  # read first, so that a change meanwhile is not missed
        if isinstance(content := view(fields), Response):
            return content
        return rendering.render_page(
            request, content.template, {"version": version, **content.values}
        )

    def render_or_reuse(request: Request, fields: Fields) -> Response:
        """Return one cached response to all tabs that were notified of the same version."""
        if not (version := request.headers.get("x-change-version")):
            return render_view(request, fields)
        if (response := _response_cache.get(key := (version, str(request.url)))) is None:
            if len(_response_cache) >= _MAX_CACHED_RESPONSES:
                _response_cache.clear()
            response = render_view(request, fields)
            if isinstance(response, HTMLResponse):  # a file's stream can be sent only once
                _response_cache[key] = response
        return response

    async def handle_request(request: Request) -> Response:
        executor = _slow_page_executor if slow else _page_executor
        return await _run_in_executor(executor, render_or_reuse, request, request.query_params)

    return Route(path, handle_request)


def build_action_route(
    path: str,
    act: Callable[[Fields], ActionResult],
    *,
    identity_fields: Sequence[str] = (),
    slow: bool = False,
) -> Route:
    """A post that repeats an earlier one's token and `identity_fields` has no effect."""

    def perform_action(request: Request, fields: Fields) -> Response:
        result = _act_once(path, act, fields, identity_fields) if identity_fields else act(fields)
        return _render_result(request, result)

    async def handle_request(request: Request) -> Response:
        form = await request.form(max_files=0, max_fields=20, max_part_size=MAX_REQUEST_BYTES)
        fields = {name: str(value).replace("\r\n", "\n") for name, value in form.items()}
        executor = _slow_page_executor if slow else _action_executor
        return await _run_in_executor(executor, perform_action, request, fields)

    return Route(path, handle_request, methods=["POST"])


def build_upload_route(
    path: str, act: Callable[[Fields, bytes], ActionResult], max_bytes: int
) -> Route:
    """The request's body is the file, and its query has the fields."""

    async def handle_request(request: Request) -> Response:
        content = await request.body()

        def perform_action(request: Request, fields: Fields) -> Response:
            return _render_result(request, act(fields, content))

        return await _run_in_executor(
            _action_executor, perform_action, request, request.query_params
        )

    return Route(path, handle_request, methods=["POST"], max_body_size=max_bytes)


def _render_result(request: Request, result: ActionResult) -> Response:
    page = request.scope["root_path"] + result.page
    if _accepts_json(request):
        return JSONResponse({"message": result.message, "page": page, "undo": result.undo})
    return RedirectResponse(page, 303)


def _act_once(
    path: str, act: Callable[[Fields], ActionResult], fields: Fields, names: Sequence[str]
) -> ActionResult:
    """Record the result in the transaction of the effect, and return it again for a repetition.

    The content is part of the key, because tabs share renderings and with them the token.
    """
    token, now = fields.get("token"), clock.now()
    identity = json.dumps([path, token, *map(fields.get, names)])
    digest = hashlib.sha256(identity.encode()).hexdigest()
    with db.atomic():
        FormSubmission.delete().where(FormSubmission.expires_at < now).execute()
        if earlier := FormSubmission.get_or_none(digest=digest):
            return ActionResult(earlier.message, earlier.page)
        result = act(fields)
        expires_at = now + (_TOKEN_LIFETIME if token else _TOKENLESS_LIFETIME)
        FormSubmission.create(
            digest=digest, message=result.message, page=result.page, expires_at=expires_at
        )
    return result


async def _run_in_executor(
    executor: ThreadPoolExecutor,
    handler: Callable[[Request, Fields], Response],
    request: Request,
    fields: Fields,
) -> Response:
    try:
        future = executor.submit(handler, request, {**fields, **request.path_params})
        return await asyncio.wrap_future(future)
    except Exception as error:
        return render_exception(request, error)


def render_exception(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
    elif description := format_user_error(error):
        status, message = (
            400 if isinstance(error, AutopilotError) else 503,
            redact_secrets(description),
        )
    else:
        log.error("a request to the board raised an exception", exc_info=error)
        status, message = 500, "this is a bug, and `autopilot logs` has more"
    message = message[:1].upper() + message[1:].rstrip(".") + "."
    if _accepts_json(request):
        return JSONResponse({"message": message}, status)
    return rendering.render_error(request, status, message)


def _accepts_json(request: Request) -> bool:
    return request.headers.get("accept") == "application/json"


def parse_number(fields: Fields, name: str) -> int:
    """Return the field `name` as a non-negative integer, or 0 if it is absent."""
    text = fields.get(name) or "0"
    if not (text.isascii() and text.isdigit() and len(text) < 16):
        raise AutopilotError(f"the {name} must be a whole number")
    return int(text)
