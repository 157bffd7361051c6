"""Middleware that checks each request's host name, origin and cookie."""

from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from autopilot.settings.config import get_config
from autopilot.utils.errors import AutopilotError
from autopilot.web import address, rendering

COOKIE = "autopilot"
_COOKIE_SECONDS = 365 * 86400
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "frame-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
        "; manifest-src 'self'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
}


class AccessControl:
    def __init__(self, board: ASGIApp, static: ASGIApp) -> None:
        self._board, self._static = board, static
        self._used_tickets: set[str] = set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                caching = "no-cache" if app is self._static else "no-store"
                headers = MutableHeaders(scope=message)
                for name, value in (_HEADERS | {"Cache-Control": caching}).items():
                    headers.setdefault(name, value)  # a file has a content policy of its own
            await send(message)

        app = self._select_app(Request(scope))
        await app(scope, receive, send_with_headers)

    def _select_app(self, request: Request) -> ASGIApp:
        if not (origin := _resolve_origin(request.headers.get("host", ""))):
            rejection = f"The board accepts only the host names {address.HOST} or localhost"
            return PlainTextResponse(f"{rejection}, and that of `board_url`.", 403)
        if not _is_from_own_page(request, origin):
            rejection = "The board accepts requests only from its own pages."
            return PlainTextResponse(f"{rejection} A proxy must pass the Host header on.", 403)
        request.scope["scheme"] = origin.partition(":")[0]  # the proxy terminates TLS
        path, keys = request.scope["path"], address.load_keys()
        if path.startswith("/static/"):
            return self._static
        if path == "/sign-in":
            return self._sign_in(request.query_params.get("key", ""), keys, origin)
        has_base_path = address.compare_secrets(path[: len(keys.base)], keys.base)
        if has_base_path and address.compare_secrets(request.cookies.get(COOKIE, ""), keys.cookie):
            request.scope["root_path"] = keys.base
            return self._board
        return rendering.render_signed_out()

    def _sign_in(self, key: str, keys: address.Keys, origin: str) -> Response:
        if keys.is_valid_ticket(key) and key not in self._used_tickets:
            self._used_tickets.add(key)
        elif not address.compare_secrets(key, keys.secret):
            return rendering.render_signed_out()
        response = RedirectResponse(f"{keys.base}/", 303)
        response.set_cookie(
            COOKIE,
            keys.cookie,
            _COOKIE_SECONDS,
            path=keys.base,
            httponly=True,
            secure=origin.startswith("https:"),
        )
        return response


def _resolve_origin(host: str) -> str | None:
    """Return the origin of the pages served for the Host header `host`, or None to refuse it."""
    board_url = ""
    with suppress(AutopilotError):  # the board displays an invalid settings file, on loopback
        board_url = get_config().board_url
    if f"https://{host.lower().removesuffix(':443')}" == board_url:
        return board_url
    if host.partition(":")[0] in (address.HOST, "localhost"):  # any port, so that `ssh -L` works
        return f"http://{host}"
    return board_url if host.lower() == urlsplit(board_url).hostname else None  # nginx's `$host`


def _is_from_own_page(request: Request, expected_origin: str) -> bool:
    headers, is_read = request.headers, request.method in ("GET", "HEAD")
    is_embedded = (
        headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        and headers.get("sec-fetch-dest") != "document"
    )
    origin = headers.get("origin", expected_origin if is_read else None)
    return not is_embedded and origin == expected_origin
