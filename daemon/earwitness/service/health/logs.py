"""The daemon's log, on standard error: text or JSON lines, with priorities that journald understands."""

import asyncio
import json
import logging
import os
import sys
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from earwitness.config import Config

_MOST_A_MINUTE = 10
_PRIORITIES = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4, logging.ERROR: 3, logging.CRITICAL: 2}

log = logging.getLogger(__name__)


@dataclass
class _Minute:
    began: float
    count: int = 0


class _FloodFilter(logging.Filter):
    """Lets each line of code log only so often, since a peer or a plugin can repeat a fault for each packet."""

    def __init__(self) -> None:
        self._minutes: dict[tuple[str, int], _Minute] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        minute = self._minutes.setdefault((record.pathname, record.lineno), _Minute(record.created))
        if not 0 <= record.created - minute.began < 60:
            if minute.count > _MOST_A_MINUTE:
                record.suppressed = minute.count - _MOST_A_MINUTE
            minute.began, minute.count = record.created, 0
        minute.count += 1
        return minute.count <= _MOST_A_MINUTE


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool, for_journal: bool) -> None:
        super().__init__()
        self._as_json, self._for_journal = as_json, for_journal

    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        fields |= {key: getattr(record, key) for key in ("stream", "suppressed") if hasattr(record, key)}
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        lines = [json.dumps(fields)] if self._as_json else self._as_text(fields)
        prefix = f"<{_PRIORITIES.get(record.levelno, 6)}>" if self._for_journal else ""
        return "\n".join(prefix + line for line in lines)

    def _as_text(self, fields: dict[str, Any]) -> list[str]:
        # A peer's text must not pass for a line of its own, or steer a terminal.
        line = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in fields["message"])
        if "suppressed" in fields:
            line += f" ({fields['suppressed']} more like this were left out)"
        if not self._for_journal:
            line = f"{fields['time']} {fields['level'].upper()} {line}"
        return [line, *(f"  {each}" for each in fields.get("exception", "").splitlines())]


def _goes_to_journal() -> bool:
    status = os.fstat(sys.stderr.fileno())
    return os.environ.get("JOURNAL_STREAM") == f"{status.st_dev}:{status.st_ino}"


def start_logging(config: Config) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(config.log_format == "json", _goes_to_journal()))
    handler.addFilter(_FloodFilter())
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)
    for package in ("earwitness", "earwitness_plugins"):  # Libraries stay at warnings: their chatter may quote data.
        logging.getLogger(package).setLevel(config.log_level.upper())


def log_stray_error(_loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """asyncio's own report prints the callback's arguments, which may be audio."""
    if error := context.get("exception"):
        log.error("a callback or task failed", exc_info=error)
    else:
        log.error("%s", context["message"])
