"""Who may look, who may change things, and what a browser may do with the page."""

import hmac
from collections.abc import Callable
from urllib.parse import parse_qsl, unquote, urlencode

from flask import Flask, Request, Response, abort, g, redirect, request

from ..admin.actions import this_process
from ..model.errors import InvalidType

Authorize = Callable[[Request], str | None]
ReadOnly = bool | Callable[[Request], bool]

_NO_TOKEN = (
    "Open the link, with its token, that the dashboard command printed. "
    "If the token has a #, write that as %23."
)
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    # Our URLs hold task text. With "no-referrer", browsers would also hide the Origin of our forms.
    "Referrer-Policy": "same-origin",
}


def guard(app: Flask, authorize: Authorize, read_only: ReadOnly) -> None:
    """Check every request before any screen sees it. Sets `g.user` and `g.may_change`."""
    if not callable(authorize):
        raise InvalidType("authorize is not a function; pass one that returns the user's name")
    if not (isinstance(read_only, bool) or callable(read_only)):
        raise InvalidType(f"read_only is {read_only!r}; pass a bool, or a function of the request")

    @app.before_request
    def admit() -> None:
        user = authorize(request)
        if not isinstance(user, str) or not user.strip():
            abort(403, "You are not allowed to see this page.")
        g.user = user
        # Only False allows changes, so that a function which forgets to return allows none.
        g.may_change = (read_only(request) if callable(read_only) else read_only) is False
        if request.method in ("GET", "HEAD"):
            return
        if _is_from_another_origin():
            abort(403, "Nothing was changed, as the request came from another site.")
        if not g.may_change and request.endpoint != "times.choose_zone":
            abort(403, "Nothing was changed, as this page is read-only for you.")

    @app.after_request
    def restrict(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response


def _is_from_another_origin() -> bool:
    """Browsers set these headers themselves. A request with neither is not a browser's."""
    if site := request.headers.get("Sec-Fetch-Site"):
        return site != "same-origin"
    # Over plain HTTP to any host but the loopback, browsers send only the origin.
    if (origin := request.headers.get("Origin")) is None:
        return False
    behind_proxy = request.headers.get("X-Forwarded-Host", "").partition(",")[0].strip()
    hosts = {request.host.lower(), behind_proxy.lower()} - {""}
    return origin.lower().partition("://")[2] not in hosts


def by_token(token: str) -> Authorize:
    """Admits whoever has the token. A redirect moves it from the URL into a cookie."""

    def is_right(given: str) -> bool:
        return hmac.compare_digest(given.encode(errors="replace"), token.encode(errors="replace"))

    def authorize(request: Request) -> str:
        # All the ports of a host share their cookies, and each may serve another queue.
        cookie = f"antelope_token_{request.environ['SERVER_PORT']}"
        # The printed link ends in the token as it is, whose + or & would mean something else here.
        start, _, as_typed = request.query_string.decode(errors="replace").partition("token=")
        is_as_typed = is_right(as_typed) or is_right(unquote(as_typed))
        if is_as_typed or is_right(request.args.get("token", "")):
            pairs = parse_qsl(start) if is_as_typed else request.args.items()
            others = urlencode([pair for pair in pairs if pair[0] != "token"])
            screen = request.path.rpartition("/")[2]
            response = redirect(f"./{screen}?{others}".removesuffix("?"), 303)
            # With no path, the cookie is for the prefix under which the browser sees us.
            response.set_cookie(cookie, token, path=None, httponly=True, samesite="Lax")
            abort(response)
        if not is_right(request.cookies.get(cookie, "")):
            abort(403, _NO_TOKEN)
        return f"dashboard on {this_process()}"

    return authorize
