"""Binding the daemon's sockets, privately and without taking over another daemon's."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import zmq

from earwitness.errors import DaemonError
from earwitness.outputs import make_private_folder


def is_tcp(endpoint: str) -> bool:
    return endpoint.startswith("tcp://")


def socket_path(endpoint: str) -> Path:
    return Path(endpoint.removeprefix("ipc://"))


def prepare_for_tcp(socket: "zmq.Socket[Any]", endpoint: str) -> None:
    """Notice a peer that vanished. ZeroMQ's own heartbeats would also cut off one that is merely slow."""
    socket.ipv6 = "[" in endpoint
    socket.tcp_keepalive, socket.tcp_keepalive_idle, socket.tcp_keepalive_intvl, socket.tcp_keepalive_cnt = 1, 5, 2, 3


@contextmanager
def bound(socket: "zmq.Socket[Any]", endpoint: str, group: str | None = None) -> Iterator[None]:
    """An `ipc://` endpoint is open to its owner and to `group`. For `tcp://`, a `Guard` must protect the socket."""
    with ExitStack() as stack:
        try:
            if not is_tcp(endpoint):
                _bind_path(socket, endpoint, group, stack)
            elif socket.mechanism == zmq.CURVE:
                prepare_for_tcp(socket, endpoint)
                socket.bind(endpoint)
            else:
                raise DaemonError(f"{endpoint}: tcp:// needs CURVE")
        except BlockingIOError:
            raise DaemonError(f"{endpoint} is in use by another earwitness daemon") from None
        except (OSError, zmq.ZMQError) as error:
            raise DaemonError(f"cannot listen on {endpoint}: {zmq.strerror(error.errno or 0)}") from None
        stack.callback(socket.close)
        yield


def _bind_path(socket: "zmq.Socket[Any]", endpoint: str, group: str | None, stack: ExitStack) -> None:
    path = socket_path(endpoint)
    if len(bytes(path)) > zmq.IPC_PATH_MAX_LEN:
        raise DaemonError(
            f"{endpoint}: a socket's path may have {zmq.IPC_PATH_MAX_LEN} bytes at most; set a shorter one"
        )
    if not path.parent.exists():
        make_private_folder(path.parent)
        stack.callback(_remove_if_empty, path.parent)
        _share(path.parent, group, 0o750)
    # ZeroMQ deletes whatever is at the path, be it a live socket or somebody's file.
    if path.exists() and not path.is_socket():
        raise DaemonError(f"{endpoint}: there is a file at that path; choose another")
    _lock(Path(f"{path}.lock"), stack)
    umask = os.umask(0o177)
    try:
        socket.bind(endpoint)
    finally:
        os.umask(umask)
    stack.callback(path.unlink, missing_ok=True)
    _share(path, group, 0o660)


def _lock(path: Path, stack: ExitStack) -> None:
    """The file goes at the end, since one left by root would lock out every other user."""
    while True:
        descriptor = os.open(path, os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o600)
        stack.callback(os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.fstat(descriptor).st_nlink:  # Or else its last holder removed it just now.
            stack.callback(path.unlink, missing_ok=True)
            return


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _share(path: Path, group: str | None, mode: int) -> None:
    if group:
        try:
            shutil.chown(path, group=group)
        except PermissionError:
            raise DaemonError(f"cannot open {path} to the group {group!r}; add this user to that group") from None
        path.chmod(mode)
