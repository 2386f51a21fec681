"""Who may open the console. It moves arms, so another site's page must not, and nor must a stranger."""

import ipaddress
import secrets
from collections.abc import Mapping
from http import HTTPStatus
from http.cookies import SimpleCookie
from typing import Any
from unittest import mock
from urllib.parse import parse_qs, urlsplit

import viser
import websockets.asyncio.server

COOKIE = "keyhole_token"
MAX_MESSAGE_BYTES = 1_000_000


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


class Gate:
    def __init__(self, host: str) -> None:
        self.token = None if is_loopback(host) else secrets.token_urlsafe(18)

    def _is_token(self, given: str) -> bool:
        return self.token is not None and secrets.compare_digest(given.encode(), self.token.encode())

    def refusal(self, headers: Mapping[str, str]) -> str | None:
        host, origin = headers.get("Host", ""), headers.get("Origin")
        if origin is not None and urlsplit(origin).netloc != host:
            return "Another site's page may not use this console."
        if self.token is None:
            # A site can point its own name at 127.0.0.1, and is then its own origin.
            return None if is_loopback(urlsplit(f"//{host}").hostname) else "Open this console by its loopback address."
        cookie = SimpleCookie(headers.get("Cookie", "")).get(COOKIE)
        return (
            None
            if cookie and self._is_token(cookie.value)
            else "Open the address that Keyhole printed, with its token."
        )

    def answer(self, connection: Any, request: Any, serve: Any) -> Any:
        if self._is_token(parse_qs(urlsplit(request.path).query).get("token", [""])[0]):
            response = connection.respond(HTTPStatus.SEE_OTHER, "")
            response.headers.update(
                {"Location": "/", "Set-Cookie": f"{COOKIE}={self.token}; HttpOnly; SameSite=Strict"}
            )
            return response
        if refusal := self.refusal(request.headers):
            return connection.respond(HTTPStatus.FORBIDDEN, refusal)
        if (response := serve(connection, request)) is not None:
            response.headers["Content-Security-Policy"] = "frame-ancestors 'none'"
        return response


class _Server(viser.ViserServer):
    def request_share_url(self, verbose: bool = True) -> None:
        """viser would open a tunnel to a public address for any page that asked."""


def open_server(host: str, port: int) -> tuple[viser.ViserServer, str]:
    """A server behind a gate, on `port` or the next free one, and the address to open."""
    gate, serve = Gate(host), websockets.asyncio.server.serve

    def guarded(*arguments: Any, process_request: Any, **options: Any) -> Any:
        options["max_size"] = MAX_MESSAGE_BYTES
        return serve(*arguments, process_request=lambda c, r: gate.answer(c, r, process_request), **options)

    # viser has no hook for requests, so the gate goes into the call that starts its server.
    with mock.patch.object(websockets.asyncio.server, "serve", side_effect=guarded) as patched:
        server = _Server(host, port, label="Keyhole", verbose=False)
    if not patched.called:
        server.stop()
        raise RuntimeError("this version of viser cannot be put behind the console's gate")
    shown = f"[{host}]" if ":" in host else host
    return server, f"http://{shown}:{server.get_port()}/" + (f"?token={gate.token}" if gate.token else "")
