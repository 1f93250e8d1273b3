"""`dashboard`: serve the web page."""

import os
import secrets
import signal
import socket

import click

from .common import Exit, Problem, connect, warn_of_prefix

TOKEN_VARIABLE = "ANTELOPE_DASHBOARD_TOKEN"


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8377,
    show_default=True,
    help="With 0, any that is free.",
)
@click.option("--read-only", is_flag=True, help="Allow no changes.")
def dashboard(host: str, port: int, read_only: bool) -> None:
    """Serve a web page on which to search the queue, and mend it.

    Only the link that this prints opens the page. Its token is random, unless
    ANTELOPE_DASHBOARD_TOKEN has one.
    """
    try:
        from waitress.server import create_server

        from ..dashboard import create_app
        from ..dashboard.access import by_token
    except ModuleNotFoundError as error:
        fix = "pip install flask waitress"
        raise Problem(f"The page needs {error.name}; run {fix}", Exit.SET_UP) from error

    chosen = os.environ.get(TOKEN_VARIABLE, "").strip()
    token = chosen or secrets.token_urlsafe(24)
    app = create_app(warn_of_prefix(connect()), authorize=by_token(token), read_only=read_only)
    with _listen(host, port) as listener:
        # A token that lasts is kept out of the logs.
        shown = f"${TOKEN_VARIABLE}" if chosen else token
        name = f"[{host}]" if ":" in host else host
        # The check of a form's origin needs X-Forwarded-Host, which waitress would drop.
        server = create_server(
            app, sockets=[listener], threads=8, clear_untrusted_proxy_headers=False
        )
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        click.echo(f"Open http://{name}:{listener.getsockname()[1]}/?token={shown}")
        server.run()  # It returns at Ctrl-C.


def _listen(host: str, port: int) -> socket.socket:
    if not host.strip():  # To a socket that means every address, but it may be an unset variable.
        raise click.BadParameter(
            "it is empty; for every address, give 0.0.0.0", param_hint="--host"
        )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        problem = f"Cannot listen on {host}, port {port}; change --host or --port. ({error})"
        raise Problem(problem, Exit.SET_UP) from error
