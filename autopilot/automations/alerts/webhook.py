"""The alert webhook. It has its own port, so that it can be exposed without the board.

Alertmanager retries a 5xx immediately, a 4xx at its next interval, and a 2xx never. Alerts are
therefore committed before the response, and every internal failure is a 503.
"""

import asyncio
import logging

import peewee as pw
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from autopilot.automations.alerts import NAME, access, intake, payload
from autopilot.models.database import format_user_error
from autopilot.system.http_server import ListenError, Server
from autopilot.utils import listen_address
from autopilot.utils.errors import AutopilotError

log = logging.getLogger(__name__)
_READ_TIMEOUT_SECONDS = 60


class _HttpError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


async def _receive_notification(request: Request) -> JSONResponse:
    try:
        await run_in_threadpool(_require_authorization, request.headers.get("authorization", ""))
        alerts = await run_in_threadpool(payload.parse_notification, await _read_body(request))
        new_count = await run_in_threadpool(intake.store_alerts, alerts)
    except _HttpError as error:
        return _build_error_response(error.status, str(error))
    except payload.InvalidPayloadError as error:
        return _build_error_response(400, str(error))
    except (AutopilotError, pw.PeeweeException, OSError) as error:
        log.error("cannot store an alert: %s", format_user_error(error) or repr(error))
        return _build_error_response(503, "the alerts could not be stored; send them again")
    return JSONResponse({"stored": new_count, "repeats": len(alerts) - new_count})


def _require_authorization(authorization: str) -> None:
    if not access.is_authorized(authorization):
        raise _HttpError(401, "send the token that enabling printed, as Authorization: Bearer")
    if not access.find_enabled_settings():
        raise _HttpError(503, f"{NAME} is not enabled")


async def _read_body(request: Request) -> bytes:
    body = bytearray()
    try:
        async with asyncio.timeout(_READ_TIMEOUT_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > payload.MAX_BYTES:
                    raise _HttpError(413, f"the body is over {payload.MAX_BYTES:,} bytes")
    except TimeoutError, ClientDisconnect:
        raise _HttpError(408, f"the body did not arrive in {_READ_TIMEOUT_SECONDS} s") from None
    return bytes(body)


def _build_error_response(status: int, message: str) -> JSONResponse:
    if status != 401:  # unauthenticated requests could flood the log
        log.warning("the alert webhook answered %s: %s", status, message)
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    return JSONResponse({"error": message}, status, headers)


def start_webhook_server(address: str) -> Server:
    app = Starlette(routes=[Route(access.PATH, _receive_notification, methods=["POST"])])
    try:
        return Server(app, *listen_address.parse_listen_address(address))
    except ListenError as cause:
        raise AutopilotError(
            f"the alert webhook cannot listen on {address}: {cause}; "
            f"set another `listen:` in automations/{NAME}.yaml"
        ) from None
