"""A small program that stops a private server once its last user has gone, however that happens.

private_server.py starts it in the data folder, with the server's command as its arguments. With no
arguments it takes over a server whose keeper was killed. It ends when its server does.
It imports only from the standard library, so that it starts quickly.
"""

import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial


def keep(command: list[str]) -> None:
    import fcntl  # Windows lacks it, and tools that import every module must work there.

    fcntl.flock(os.open("keeper", os.O_RDWR | os.O_CREAT, 0o600), fcntl.LOCK_EX)
    users, is_unused = os.open("users", os.O_RDWR), threading.Event()
    address = os.path.realpath("server.sock")
    stop, wait = _start(command) if command else _take_over(address)

    def stop_when_unused() -> None:
        fcntl.flock(users, fcntl.LOCK_EX)  # We keep it, so a newcomer waits until we have ended.
        is_unused.set()
        stop()

    threading.Thread(target=stop_when_unused, daemon=True).start()
    wait()
    # After a crash the socket's folder stays, as a user may be starting the next server in it.
    if is_unused.is_set() and os.path.islink("server.sock"):
        os.unlink("server.sock")
        os.rmdir(os.path.dirname(address))


def _start(command: list[str]) -> tuple[Callable[[], object], Callable[[], object]]:
    """Returns a function that stops the server, and one that waits for its end."""
    # The server inherits the locked file `lock`, so that stays locked even if we are killed.
    server = subprocess.Popen(command, close_fds=False)
    return server.terminate, server.wait


def _take_over(address: str) -> tuple[Callable[[], object], Callable[[], object]]:
    """Like `_start`, for a server that is not our child. It ends without answering SHUTDOWN."""
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(address)
    return partial(connection.sendall, b"SHUTDOWN\r\n"), partial(connection.recv, 1)


if __name__ == "__main__" and os.fork() == 0:
    # Our first process ends at once, so the program that started us has no child to wait for.
    with suppress(ConnectionError):  # The server that we were to take over has ended.
        keep(sys.argv[1:])
