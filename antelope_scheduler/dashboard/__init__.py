"""The web page, as a WSGI application. It needs the `dashboard` extra."""

from ..model.errors import needs_extra

with needs_extra("dashboard", "flask waitress"):
    from .app import create_app

__all__ = ["create_app"]
