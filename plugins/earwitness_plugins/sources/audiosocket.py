"""Asterisk's AudioSocket: a TCP connection for each leg, carrying a UUID and then audio."""

import socket
from functools import partial
from struct import Struct
from uuid import UUID

from earwitness.errors import StreamError
from earwitness.pipeline.events import EndReason, Meta
from earwitness.service.source import Host, Source
from earwitness_plugins.sources.common.connections import Conversation, Send, SignalledSettings, TcpListener
from earwitness_plugins.sources.common.listener import Sender, join_address
from earwitness_plugins.sources.common.refusals import Refusals
from earwitness_plugins.sources.common.tap import RawCodec, Tap, parse_raw_codec

_HEADER = Struct("!BH")  # Kind and payload length.
_HANG_UP, _UUID, _SILENCE, _DTMF, _AUDIO, _ERROR = 0x00, 0x01, 0x02, 0x03, 0x10, 0xFF
_WIDEBAND = {
    kind: parse_raw_codec(f"slin{khz}") for kind, khz in enumerate((12, 16, 24, 32, 44, 48, 96, 192), _AUDIO + 1)
}
_KINDS = {_HANG_UP, _UUID, _SILENCE, _DTMF, _AUDIO, *_WIDEBAND, _ERROR}
_QUIET_FRAME = _HEADER.pack(_AUDIO, 320) + bytes(320)


class AudioSocketSettings(SignalledSettings):
    shared_kind = socket.SOCK_STREAM

    listen: str = "127.0.0.1:9092"
    codec: RawCodec = parse_raw_codec("slin")
    """Of kind 0x10, which Asterisk also uses for every format that has no kind of its own."""


class AudioSocketCall(Conversation):
    def __init__(self, settings: AudioSocketSettings, host: Host, sender: Sender, send: Send) -> None:
        self._settings, self._host, self._send = settings, host, send
        self._meta: Meta = {"sender": join_address(*sender[:2])}
        self._unread = b""
        self._tap: Tap | None = None
        self._audio_kind: int | None = None

    @property
    def bytes_wanted(self) -> int:
        return self._tap.bytes_wanted - len(self._unread) if self._tap else 1

    def receive(self, data: bytes) -> bool:
        try:
            return self._take_messages(data)
        finally:
            if self._tap:
                self._tap.flush()

    def _take_messages(self, data: bytes) -> bool:
        data, at = self._unread + data, 0
        while len(data) - at >= _HEADER.size:
            kind, length = _HEADER.unpack_from(data, at)
            if kind not in _KINDS:
                raise StreamError(f"0x{kind:02x} is no kind of AudioSocket message")
            end = at + _HEADER.size + length
            if end > len(data):
                break
            payload, at = data[end - length : end], end
            self.has_news = True
            if self._tap and kind == self._audio_kind:
                self._tap.add(payload)
            elif kind == _HANG_UP:
                return False
            else:
                self._take_other(kind, payload)
        self._unread = data[at:]
        return True

    def _take_other(self, kind: int, payload: bytes) -> None:
        if kind == _ERROR:
            raise StreamError(f"Asterisk reported the error 0x{payload[:1].hex() or '00'}")
        if not self.is_established:
            if kind != _UUID or len(payload) != 16:
                raise StreamError("an AudioSocket call must begin with a UUID of 16 bytes")
            self._meta["call_id"], self.is_established = str(UUID(bytes=payload)), True
        elif kind == _UUID:
            raise StreamError("a second UUID came; each call needs its own connection")
        elif kind not in (_SILENCE, _DTMF):
            if self._tap:
                raise StreamError("the sample rate changed during the call; pin it, as with c(slin)")
            self._audio_kind = kind
            self._tap = Tap(self._host, _WIDEBAND.get(kind, self._settings.codec), self._meta)
            self._tap.add(payload)

    def pass_quiet_tick(self) -> None:
        """Asterisk's dialplan application fails a call after 2 s without audio in either direction."""
        if self.is_established:
            self._send(_QUIET_FRAME)

    def end(self, reason: EndReason, fault: str = "") -> None:
        if self._tap:
            self._tap.end(reason, fault)


class AudioSocketSource(Source[AudioSocketSettings]):
    settings_type = AudioSocketSettings

    async def start(self) -> None:
        converse = partial(AudioSocketCall, self.settings, self.host)
        self._listener = TcpListener(self.settings, Refusals(self.settings.type, self.host), converse)

    async def stop(self) -> None:
        await self._listener.close()
