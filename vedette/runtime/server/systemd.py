"""systemd's notification protocol (sd_notify(3)). Outside a Type=notify unit it does nothing."""

import logging
import os
import socket

log = logging.getLogger(__name__)


def notify(*assignments: str) -> None:
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        return
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.settimeout(1)
            abstract = address.startswith("@")
            channel.sendto("\n".join(assignments).encode(), "\0" + address[1:] if abstract else address)
    except OSError as error:
        log.warning("cannot notify systemd at %s: %s", address, error)


def watchdog_s() -> float | None:
    """How long systemd will wait for a sign of life from this process, if it is waiting at all."""
    microseconds = os.environ.get("WATCHDOG_USEC", "")
    meant_for_us = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
    return int(microseconds) / 1e6 if microseconds.isdigit() and meant_for_us else None
