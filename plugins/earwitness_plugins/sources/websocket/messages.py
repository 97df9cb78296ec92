"""What telephone platforms say over a WebSocket. The first messages show which platform it is.

Twilio wraps everything in JSON. The others send one text message about the call, or none, and then bare audio.
"""

import binascii
import json
import reprlib
import time
from collections.abc import Mapping
from typing import Any
from uuid import uuid4

from earwitness.errors import StreamError
from earwitness.pipeline.events import EndReason, Meta
from earwitness.service.source import Host
from earwitness_plugins.sources.common.decoder import Codec
from earwitness_plugins.sources.common.tap import ROLES, Tap, label, parse_raw_codec
from earwitness_plugins.sources.rtp.playout import SKIP_CREDIT_S

_CALL_ID_KEYS = ("call_id", "callSid", "uuid", "channel_id", "connection_id")
_USER_MAPS = ("customParameters", "metadata", "channel_variables")
_TWILIO_TRACKS = ("inbound", "outbound")
_TWILIO_CODEC = parse_raw_codec("PCMU")
_SHORTEST_GAP_MS = 100  # Less may be jitter.


def _parse_text(text: str) -> dict[str, Any]:
    if text.startswith("MEDIA_START"):  # Asterisk's older format.
        return {"event": "MEDIA_START"} | dict(field.partition(":")[::2] for field in text.split()[1:])
    if not text.lstrip().startswith("{"):
        return {}  # FreeSWITCH allows any text, and Asterisk reports key presses so.
    try:
        message: dict[str, Any] = json.loads(text)
    except (ValueError, RecursionError):
        raise StreamError(f"a text message is not valid JSON: {reprlib.repr(text)}") from None
    return message


def _as_map(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


class MediaMessages:
    """One connection's messages. `query` holds the URL's parameters, which outrank what the messages say."""

    def __init__(self, host: Host, codec: Codec, sender: str, query: Mapping[str, str]) -> None:
        self._host, self._default_codec, self._sender, self._query = host, codec, sender, query
        self._facts: dict[str, Any] = {}
        self._spare_id = str(uuid4())  # Pairs the legs of a call that has no id.
        self._taps: list[Tap] = []
        self._tap: Tap | None = None  # Of binary messages.
        self._tracks: dict[str, _TwilioTrack] = {}

    @property
    def bytes_wanted(self) -> int:
        """Of messages, until a block is whole. Ask after `flush`."""
        if self._tap:
            return self._tap.bytes_wanted
        return min((int(track.tap.bytes_wanted * track.inflation) for track in self._tracks.values()), default=1)

    def receive_binary(self, payload: bytes) -> None:
        if self._tap is None:
            if self._tracks:
                raise StreamError("a Twilio stream has no binary messages")
            self._tap = self._open(self._codec(), self._roles())
        self._tap.add(payload)

    def receive_text(self, text: str) -> bool:
        """False once the stream has stopped."""
        if self._tap:
            return True  # Key presses and the like.
        message = _parse_text(text)
        event = message.get("event")
        if self._tracks:
            if event == "media":
                self._play(_as_map(message.get("media")), len(text))
            return event != "stop"
        if event == "start" and "start" in message:
            self._start_twilio(_as_map(message["start"]))
        elif event == "media":
            raise StreamError("Twilio media came before its start message")
        elif not self._facts and event != "connected":
            self._learn(message)
        return True

    def flush(self) -> None:
        for tap in self._taps:
            tap.flush()

    def end(self, reason: EndReason, fault: str = "") -> None:
        for tap in self._taps:
            tap.end(reason, fault)

    def _learn(self, message: dict[str, Any]) -> None:
        self._facts = dict(message)
        for name in _USER_MAPS:
            self._facts |= _as_map(message.get(name))

    def _fact(self, *keys: str) -> str | None:
        found = ((key, facts.get(key)) for facts in (self._query, self._facts) for key in keys)
        return next((label(value, key) for key, value in found if value not in (None, "")), None)

    def _roles(self) -> tuple[str, ...]:
        first = self._fact("leg") or "caller"
        if first not in ROLES:
            raise StreamError(f"leg must be caller or callee, not {first!r}")
        return ROLES if first == "caller" else ROLES[::-1]

    def _codec(self) -> Codec:
        mix, rate = self._fact("mix", "mixType") or "mono", self._fact("rate", "sampleRate")
        if mix not in ("mono", "stereo"):
            raise StreamError(f"the mix must be mono or stereo, not {mix!r}: each talker needs a channel of their own")
        try:
            if self._facts.get("event") == "MEDIA_START" and (name := self._fact("format")):
                return parse_raw_codec(name)
            if rate or mix == "stereo":
                hertz = (rate or str(self._default_codec.rate)).replace("k", "000")
                return parse_raw_codec(f"L16/{hertz}/{2 if mix == 'stereo' else 1}")
        except ValueError as error:
            raise StreamError(str(error)) from None
        return self._default_codec

    def _open(self, codec: Codec, roles: tuple[str, ...]) -> Tap:
        meta: Meta = {"call_id": self._fact(*_CALL_ID_KEYS) or self._spare_id, "sender": self._sender}
        self._taps.append(Tap(self._host, codec, meta, self._fact("claim"), roles))
        return self._taps[-1]

    def _start_twilio(self, start: dict[str, Any]) -> None:
        self._learn(start)
        form = _as_map(start.get("mediaFormat"))
        if (form.get("encoding", "audio/x-mulaw"), str(form.get("sampleRate", 8000))) != ("audio/x-mulaw", "8000"):
            raise StreamError(f"expected Twilio's audio/x-mulaw at 8000 Hz, not {reprlib.repr(form)}")
        tracks = start.get("tracks", ["inbound"])
        if not isinstance(tracks, list) or not tracks or any(track not in _TWILIO_TRACKS for track in tracks):
            raise StreamError(f"expected the tracks inbound, outbound or both, not {reprlib.repr(tracks)}")
        for track, role in zip(_TWILIO_TRACKS, self._roles(), strict=True):
            if track in tracks:
                self._tracks[track] = _TwilioTrack(self._open(_TWILIO_CODEC, (role,)))

    def _play(self, media: dict[str, Any], message_bytes: int) -> None:
        try:
            track = self._tracks[media.get("track", "inbound")]
            payload = binascii.a2b_base64(media["payload"], strict_mode=True)
            at_ms = int(media.get("timestamp", 0))
        except (KeyError, TypeError, ValueError, OverflowError):
            raise StreamError("a Twilio media message needs a started track, a timestamp and base64 audio") from None
        track.play(payload, at_ms)
        track.inflation = message_bytes / len(payload) if payload else 0


class _TwilioTrack:
    def __init__(self, tap: Tap) -> None:
        self.tap = tap
        self.inflation = 0.0
        """Bytes of its last message for each byte of audio."""
        self._sample_count = 0
        self._began_at = time.monotonic()

    def play(self, payload: bytes, at_ms: int) -> None:
        per_ms = _TWILIO_CODEC.rate // 1000
        missing = at_ms * per_ms - self._sample_count
        if missing >= _SHORTEST_GAP_MS * per_ms:
            if at_ms > 1000 * (time.monotonic() - self._began_at + SKIP_CREDIT_S):
                raise StreamError(f"a timestamp jumped over {SKIP_CREDIT_S:.0f} s ahead of the clock")
            self.tap.flush()
            self.tap.legs[0].skip(missing)
            self._sample_count += missing
        self._sample_count += len(payload)
        self.tap.add(payload)
