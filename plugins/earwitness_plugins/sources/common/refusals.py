"""Telling the operator about peers that were turned away, without letting them fill the log."""

import logging
import math
import time

from earwitness.service.source import Host
from earwitness_plugins.sources.common.listener import Sender, join_address

_LOG_EVERY_S = 60

_log = logging.getLogger(__name__)


class Refusals:
    def __init__(self, source_type: str, host: Host) -> None:
        self._type, self._host = source_type, host
        self._logged_at: dict[str, float] = {}

    def note(self, kind: str, sender: Sender, cause: str) -> None:
        """Count it as `<source type>_<kind>`, and log each kind once a minute."""
        self._host.count(f"{self._type}_{kind}")
        if (now := time.monotonic()) - self._logged_at.get(kind, -math.inf) >= _LOG_EVERY_S:
            self._logged_at[kind] = now
            _log.warning("%s refused %s: %s", self._type, join_address(*sender[:2]), cause)
