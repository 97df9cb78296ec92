"""What the store holds, and how it is written down."""

import hashlib
import math
import re
import secrets
import time
import unicodedata
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal

import numpy as np

from earwitness.arrays import I16, Arrays
from earwitness.errors import DataError

LONGEST_NAME = 200
LONGEST_NOTE = 2000
DAY_S = 86400
LAST_TIME = 1e11  # Unix time, in the year 5138.

Action = Literal[
    "enrolled",
    "enrolled_again",
    "imported",
    "exported",
    "consent_set",
    "expiry_set",
    "vpa_set",
    "listed",
    "unlisted",
    "audio_dropped",
    "removed",
    "expired",
    "opted_out",
    "opted_in",
    "encrypted",
]


@dataclass(frozen=True)
class Speaker:
    name: str
    id: str  # Random. The audit log knows the speaker by this alone.
    revision: str  # New whenever the voice or the expiry changes.
    speech_s: float
    created: float  # Unix time.
    updated: float
    has_audio: bool
    consent: str | None = None
    expires: float | None = None


@dataclass(frozen=True)
class Clip:
    """Enrolment audio: the record from which voiceprints are made."""

    samples: I16
    rate: int


@dataclass(frozen=True)
class Dossier:
    """Everything that is stored about a speaker."""

    speaker: Speaker
    clips: list[Clip]
    parts: dict[tuple[str, str], Arrays]  # By part and stamp.
    watchlists: list[str]
    vpa: dict[str, int] | None


@dataclass(frozen=True)
class AuditEntry:
    time: float
    action: Action
    speaker_id: str | None
    actor: str  # uid@host
    name: str | None = None  # While the speaker is enrolled.


@dataclass(frozen=True)
class Terms:
    """On which a speaker is kept. None leaves a term as it is; an empty note and an infinite time clear one."""

    consent: str | None = None
    expires: float | None = None  # Unix time.

    def __post_init__(self) -> None:
        if self.consent and (len(self.consent) > LONGEST_NOTE or _has_controls(" ".join(self.consent.split()))):
            raise DataError(f"a consent note may have up to {LONGEST_NOTE} printable characters")
        if self.expires not in (None, math.inf) and not time.time() < (self.expires or 0) < LAST_TIME:
            raise DataError("an expiry must lie in the future; to delete a speaker now, remove them")

    def applied_to(self, speaker: Speaker) -> Speaker:
        if self.consent is not None:
            speaker = replace(speaker, consent=self.consent.strip() or None)
        if self.expires is not None:
            speaker = replace(speaker, expires=None if self.expires == math.inf else self.expires)
        return speaker


KEPT_TERMS = Terms()


@dataclass(frozen=True)
class Retention:
    """What the config chooses for speakers who are enrolled or imported from now on."""

    keeps_audio: bool
    days: float | None

    def expiry(self) -> float | None:
        return self.days and time.time() + self.days * DAY_S


def new_id() -> str:
    return secrets.token_hex(8)


def parse_expiry(text: str | None) -> float | None:
    """`90d`, an ISO date or time (local unless it names a zone), or `never`."""
    if text is None:
        return None
    if text == "never":
        return math.inf
    if days := re.fullmatch(r"(\d{1,6}) ?d(ays?)?", text):
        return time.time() + int(days[1]) * DAY_S
    try:
        return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError):
        raise DataError(f"an expiry looks like 90d, 2031-12-31 or never, not {text[:40]!r}") from None


def _has_controls(text: str) -> bool:
    return any(unicodedata.category(character) in ("Cc", "Cs") for character in text)


def normal_form(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip()


def clean_name(name: str, what: str = "speaker") -> str:
    """Any printable text, with accents in one form however they were typed."""
    if not isinstance(name, str):
        raise DataError(f"a {what}'s name must be text, not {name!r}")
    cleaned = normal_form(name)
    if not 0 < len(cleaned) <= LONGEST_NAME or _has_controls(cleaned):
        shown = repr(name[:40]) + ("..." if len(name) > 40 else "")
        raise DataError(f"a {what}'s name needs 1 to {LONGEST_NAME} printable characters, not {shown}")
    return cleaned


def fingerprint(name: str) -> bytes:
    """All that an opt-out keeps of a name. Case does not count."""
    return hashlib.sha256(f"earwitness name {clean_name(name).casefold()}".encode()).digest()


def describe_arrays(arrays: Arrays) -> dict[str, Any]:
    """In a form that msgpack can hold."""
    return {key: (array.dtype.str, array.shape, array.tobytes()) for key, array in arrays.items()}


def make_arrays(described: dict[str, Any]) -> Arrays:
    return {key: np.frombuffer(data, dtype).reshape(shape).copy() for key, (dtype, shape, data) in described.items()}
