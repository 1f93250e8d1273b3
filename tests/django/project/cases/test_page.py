import html
import re
from datetime import timedelta
from types import ModuleType
from urllib.parse import quote, urljoin

import pytest
from asgiref.sync import async_to_sync
from django.contrib.auth.models import Permission, User
from django.test import AsyncClient, Client
from django.urls import include, path, reverse

pytestmark = pytest.mark.django_db
PAGE = "/ops/a%C3%B1/queue/"
FORM = "application/x-www-form-urlencoded"


def client_with(*permissions, kind=Client):
    user = User.objects.create(username="operator")
    user.user_permissions.set(Permission.objects.filter(codename__in=permissions))
    client = kind(enforce_csrf_checks=True)
    client.force_login(user)
    return client


def post(client, screen, body="", origin="http://testserver", **headers):
    return client.post(PAGE + screen, body, FORM, headers={"Origin": origin, **headers})


def test_a_stranger_is_sent_to_log_in_and_changes_nothing(scheduler):
    assert reverse("antelope_scheduler:page") == PAGE
    assert Client().get(PAGE + "search").url.startswith("/accounts/login/?next=/ops/")
    assert (post(Client(), "pause").status_code, scheduler.stats().paused) == (302, False)


@pytest.mark.parametrize("is_required", [False, True])
@pytest.mark.parametrize(
    ("login_url", "own", "expected"),
    [
        ("/accounts/login/", None, "/admin/login/"),
        ("/accounts/login/", "accounts/login/", "/accounts/login/"),
        ("/sso/", None, "/sso/"),
    ],
)
def test_the_admins_login_serves_if_there_is_no_other(
    settings, login_url, own, expected, is_required
):
    urls = ModuleType("urls")
    urls.urlpatterns = [
        path("admin/", include(([path("login/", print, name="login")], "admin"))),
        path("queue/", include("antelope_scheduler.django.urls")),
        *([path(own, print)] if own else []),
    ]
    settings.ROOT_URLCONF, settings.LOGIN_URL = urls, login_url
    if is_required:
        middleware = "django.contrib.auth.middleware.LoginRequiredMiddleware"
        settings.MIDDLEWARE = [*settings.MIDDLEWARE, middleware]
    assert Client().get("/queue/").url == f"{expected}?next=/queue/"


def test_the_site_wide_cache_never_keeps_the_page(settings):
    settings.MIDDLEWARE = [
        "django.middleware.cache.UpdateCacheMiddleware",
        *settings.MIDDLEWARE,
        "django.middleware.cache.FetchFromCacheMiddleware",
    ]
    client = client_with("view_queue")
    # Early releases of Django 5.2 go by "private" alone.
    assert "private" in client.get(PAGE)["Cache-Control"]
    User.objects.update(is_active=False)
    assert client.get(PAGE).status_code == 302


def test_a_user_needs_a_permission():
    assert client_with().get(PAGE).status_code == 403


def test_a_viewer_can_look_but_not_change(scheduler):
    scheduler.add_task("note", timedelta(days=1), "for Zoë")
    scheduler.add_task("note", timedelta(days=1), "for Max")
    client = client_with("view_queue")
    response = client.get(PAGE + "search", {"q": "Zoë"})
    assert ("for Zoë" in response.text, "for Max" in response.text) == (True, False)
    assert "frame-ancestors 'none'" in response["Content-Security-Policy"]
    assert (post(client, "pause").status_code, scheduler.stats().paused) == (403, False)


def test_a_change_needs_our_origin_but_no_token(scheduler):
    client = client_with("change_queue")
    assert post(client, "pause", origin="http://elsewhere.example").status_code == 403
    assert not scheduler.stats().paused
    assert (post(client, "pause").status_code, scheduler.stats().paused) == (303, True)


def test_a_change_is_recorded_under_the_users_name(scheduler):
    scheduler.add_task("note", timedelta(days=1), "x")
    shown = quote(scheduler.get_task("note", "x").due_at.isoformat())
    screen = f"task-cancel?handler=note&info=x&state=waiting&shown={shown}"
    post(client_with("change_queue"), screen)
    assert [(each.action, each.by) for each in scheduler.list_actions()] == [
        ("removed", "operator")
    ]


def test_links_and_static_files_stay_under_the_prefix():
    client = client_with("view_queue")
    assert client.get(PAGE.rstrip("/")).url == PAGE
    links = re.findall(r'(?:href|src)="([^"#]+)', client.get(PAGE).text)
    targets = {urljoin(PAGE, html.unescape(link)) for link in links}
    assert any(".css" in target for target in targets)
    for target in targets:
        assert (target.startswith(PAGE), client.get(target).status_code) == (True, 200), target


def test_the_pages_cookie_arrives():
    client = client_with("view_queue")
    post(client, "zone", "zone=America/New_York")
    assert "America/New_York" in client.get(PAGE).text


def test_it_works_under_asgi(scheduler):
    client = client_with("change_queue", kind=AsyncClient)
    response = async_to_sync(client.post)("/plain/pause?handler=note", "", FORM)
    assert (response.status_code, scheduler.stats().paused_handlers) == (303, {"note"})
    assert "note" in async_to_sync(client.get)("/plain/").text
