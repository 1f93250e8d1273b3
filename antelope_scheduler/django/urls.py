"""`include("antelope_scheduler.django.urls")` mounts the WSGI page behind Django's login."""

import io
import sys
from contextlib import suppress
from typing import Any

from django.conf import global_settings, settings
from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import PermissionDenied
from django.http import HttpResponse
from django.urls import NoReverseMatch, is_valid_path, path, reverse
from django.utils.translation import get_language
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt

from ..dashboard import create_app

_USER = "antelope_scheduler.user"
_MAY_CHANGE = "antelope_scheduler.may_change"
_APP = create_app(
    authorize=lambda request: request.environ[_USER],
    read_only=lambda request: not request.environ[_MAY_CHANGE],
)


def _page(request: Any, rest: str = "") -> Any:
    user = request.user
    if not user.is_authenticated:
        return redirect_to_login(request.get_full_path(), _login_url(request))
    may_change = user.has_perm("antelope_scheduler.change_queue")
    if not (may_change or user.has_perm("antelope_scheduler.view_queue")):
        raise PermissionDenied("The page needs the permission antelope_scheduler.view_queue.")
    environ = _environ(request, rest) | {_USER: str(user.get_username()), _MAY_CHANGE: may_change}
    answer = _APP.response_class.from_app(_APP, environ, buffered=True)
    response = HttpResponse(answer.data, status=answer.status_code, headers=dict(answer.headers))
    response.cookies.load(response.headers.get("Set-Cookie", ""))  # The page sets one at most.
    del response["Set-Cookie"]
    return response


# The page's forms have no token of Django's. It refuses a change from another origin by itself.
# It also asks for a login by itself, where Django's middleware would know only LOGIN_URL.
page = never_cache(login_not_required(csrf_exempt(_page)))

app_name = "antelope_scheduler"
urlpatterns = [
    path("", page, name="page"),
    path("<path:rest>", page),
]


def _login_url(request: Any) -> Any:
    """Django's default for LOGIN_URL leads nowhere in a project whose only login is the admin's."""
    url, urlconf = settings.LOGIN_URL, getattr(request, "urlconf", None)
    paths = (url, f"/{get_language()}{url}")
    if url == global_settings.LOGIN_URL and not any(is_valid_path(each, urlconf) for each in paths):
        with suppress(NoReverseMatch):
            return reverse("admin:login")
    return url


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
