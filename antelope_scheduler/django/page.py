"""The page, which is a WSGI application, as a Django view behind Django's login."""

import contextvars
import io
import sys
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from asgiref.sync import sync_to_async
from django.conf import global_settings, settings
from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import PermissionDenied
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpResponse, StreamingHttpResponse
from django.urls import NoReverseMatch, is_valid_path, reverse
from django.utils.translation import get_language
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt
from werkzeug.test import run_wsgi_app

from ..dashboard import create_app

_USER = "antelope_scheduler.user"
_MAY_CHANGE = "antelope_scheduler.may_change"


def _page(request: Any, rest: str = "") -> Any:
    user = request.user
    if not user.is_authenticated:
        return redirect_to_login(request.get_full_path(), _login_url(request))
    may_change = user.has_perm("antelope_scheduler.change_queue")
    if not (may_change or user.has_perm("antelope_scheduler.view_queue")):
        raise PermissionDenied("The page needs the permission antelope_scheduler.view_queue.")
    environ = _environ(request, rest) | {_USER: str(user.get_username()), _MAY_CHANGE: may_change}
    return _respond(environ, is_asgi=isinstance(request, ASGIRequest))


# The page's forms have no token of Django's. It refuses a change from another origin by itself.
# It also asks for a login by itself, where Django's middleware would know only LOGIN_URL.
page = never_cache(login_not_required(csrf_exempt(_page)))


def _login_url(request: Any) -> Any:
    """Django's default for LOGIN_URL leads nowhere in a project whose only login is the admin's."""
    url, urlconf = settings.LOGIN_URL, getattr(request, "urlconf", None)
    paths = (url, f"/{get_language()}{url}")
    if url == global_settings.LOGIN_URL and not any(is_valid_path(each, urlconf) for each in paths):
        with suppress(NoReverseMatch):
            return reverse("admin:login")
    return url


@cache
def _application() -> Any:
    return create_app(
        authorize=lambda request: request.environ[_USER],
        read_only=lambda request: not request.environ[_MAY_CHANGE],
    )


def _environ(request: Any, rest: str) -> dict[str, Any]:
    """The request as Django understands it, so that its settings for proxies hold for the page."""
    prefix = request.path.removesuffix(rest).rstrip("/")
    environ: dict[str, Any] = request.META | {
        "HTTP_HOST": request.get_host(),
        "SCRIPT_NAME": _as_wsgi_text(prefix),
        "PATH_INFO": _as_wsgi_text(f"/{rest}"),
        "CONTENT_LENGTH": str(len(request.body)),
        "wsgi.input": io.BytesIO(request.body),
        "wsgi.errors": sys.stderr,
        "wsgi.url_scheme": request.scheme,
    }
    environ.pop("wsgi.file_wrapper", None)  # The server would expect to get it back from Django.
    return environ


def _as_wsgi_text(text: str) -> str:
    return text.encode().decode("latin-1")


def _respond(environ: dict[str, Any], is_asgi: bool) -> Any:
    # Flask keeps its request in context variables, and ASGI may fetch each chunk on another thread.
    context = contextvars.copy_context()
    body, status, headers = context.run(run_wsgi_app, _application(), environ)
    chunks = _Chunks(body, context)
    if "Content-Length" in headers:
        response = HttpResponse(chunks)
    else:
        response = StreamingHttpResponse(_AsyncChunks(chunks) if is_asgi else chunks)
    response.status_code = int(status.split()[0])
    for name, value in headers:
        if name.lower() == "set-cookie":
            response.cookies.load(value)
        else:
            response[name] = value
    return response


class _Chunks:
    """A WSGI body that is read and closed in its own context. Django calls `close`."""

    def __init__(self, body: Iterable[bytes], context: contextvars.Context) -> None:
        self._body, self._iterator, self._context = body, iter(body), context

    def read(self) -> bytes | None:
        return self._context.run(next, self._iterator, None)

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.read, None)

    def close(self) -> None:
        if hasattr(self._body, "close"):
            self._context.run(self._body.close)


class _AsyncChunks:
    """Under ASGI, Django would read a plain iterator to its end before it sent anything."""

    def __init__(self, chunks: _Chunks) -> None:
        self._read, self.close = sync_to_async(chunks.read), chunks.close

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while (chunk := await self._read()) is not None:
            yield chunk
