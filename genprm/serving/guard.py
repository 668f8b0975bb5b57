"""What stands before the routes: the key, the limit on a body's size, and a check against DNS rebinding."""

import hmac
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from genprm.backends.keys import LOOPBACK


def _is_loopback(host: str) -> bool:
    try:
        return urlsplit(f"//{host}").hostname in LOOPBACK
    except ValueError:
        return False


class Guard:
    def __init__(self, app: ASGIApp, key: str, max_body: int, local_only: bool) -> None:
        self._app, self._key, self._max_body, self._local_only = app, key, max_body, local_only

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] != "POST":
            return await self._app(scope, receive, send)

        async def refuse(status: int, detail: str, **headers: str) -> None:
            await JSONResponse({"detail": detail}, status, headers)(scope, receive, send)

        headers = Headers(scope=scope)
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if self._key and not (scheme.lower() == "bearer" and hmac.compare_digest(given.encode(), self._key.encode())):
            return await refuse(401, "Send the key as 'Authorization: Bearer KEY'.", **{"WWW-Authenticate": "Bearer"})
        # A web page whose name resolves to 127.0.0.1 could otherwise spend this judge from the user's browser.
        if self._local_only and not self._key and "origin" in headers and not _is_loopback(headers.get("host", "")):
            return await refuse(403, "A browser reaches this server as localhost only, unless it has a key.")
        size = 0

        async def within_the_limit() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            if size > self._max_body:
                raise HTTPException(413, f"The body is over the limit of {self._max_body} bytes (--max-body).")
            return message

        return await self._app(scope, within_the_limit, send)
