"""Telling systemd how the daemon is. Outside systemd this does nothing."""

import os
import socket
from contextlib import suppress


def notify(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as sender, suppress(OSError):
            sender.sendto(state.encode(), "\0" + address[1:] if address.startswith("@") else address)


def watchdog_period_s() -> float | None:
    """How often to send WATCHDOG=1, if systemd expects it."""
    timeout_us = os.environ.get("WATCHDOG_USEC")
    return int(timeout_us) / 3e6 if timeout_us else None
