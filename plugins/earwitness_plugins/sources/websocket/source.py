"""Audio over WebSocket, from Twilio, Asterisk's chan_websocket, FreeSWITCH's mod_audio_stream or jambonz."""

import ssl
from functools import partial
from http import HTTPStatus
from urllib.parse import parse_qsl

from websockets.frames import CloseCode, Frame, Opcode
from websockets.http11 import Request
from websockets.protocol import State
from websockets.server import ServerProtocol
from websockets.speedups import apply_mask

from earwitness.errors import ConfigError, StreamError
from earwitness.pipeline.events import EndReason
from earwitness.service.source import Host, Source
from earwitness_plugins.sources.common.connections import Conversation, Send, TcpListener
from earwitness_plugins.sources.common.listener import Sender, join_address
from earwitness_plugins.sources.common.refusals import Refusals
from earwitness_plugins.sources.websocket.admission import why_refused
from earwitness_plugins.sources.websocket.messages import MediaMessages
from earwitness_plugins.sources.websocket.settings import WebSocketSettings

MAX_MESSAGE_BYTES = 1 << 17
MAX_REQUEST_BYTES = 1 << 15
_CLOSE_REASON_BYTES = 123
_END_OF_REQUEST = b"\r\n\r\n"
_WHOLE_TEXT, _WHOLE_BINARY = 0x81, 0x82  # A frame's first byte.
_MASKED, _MASK_BYTES = 0x80, 4


class WebSocketCall(Conversation):
    """Unmasks the messages that are whole in one frame, which is several times faster than the library's parser.

    The library's protocol core gets the handshake and every other frame: fragments, pings, goodbyes and faults.
    """

    def __init__(self, settings: WebSocketSettings, host: Host, refusals: Refusals, sender: Sender, send: Send) -> None:
        self._settings, self._host, self._refusals, self._sender, self._send = settings, host, refusals, sender, send
        self._protocol = ServerProtocol(
            select_subprotocol=lambda _, offered: next(iter(offered), None), max_size=MAX_MESSAGE_BYTES
        )
        self._messages: MediaMessages | None = None
        self._unread = bytearray()  # The request so far, or the start of a frame.
        self._fragmented: Opcode | None = None
        self._fragments = bytearray()

    @property
    def bytes_wanted(self) -> int:
        return self._messages.bytes_wanted - len(self._unread) - len(self._fragments) if self._messages else 1

    def receive(self, data: bytes) -> bool:
        self._unread += data
        if self._messages is None and not self._take_request(len(self._unread) - len(data)):
            return False
        if self._messages is None:
            return True
        try:
            return self._take_frames()
        finally:
            self._messages.flush()

    def _take_request(self, known_bytes: int) -> bool:
        found = self._unread.find(_END_OF_REQUEST, max(known_bytes - len(_END_OF_REQUEST), 0))
        end = len(self._unread) if found < 0 else found + len(_END_OF_REQUEST)
        if end > MAX_REQUEST_BYTES:
            raise StreamError(f"the HTTP request is over {MAX_REQUEST_BYTES} bytes")
        if not self._pass_to_library(self._unread[known_bytes:end]):
            return False
        if found >= 0:
            del self._unread[:end]
            if not self.is_established:
                raise StreamError("not valid WebSocket: the HTTP request has a body")
        return True

    def _take_frames(self) -> bool:
        data, at, size = self._unread, 0, len(self._unread)
        while at + 2 <= size:
            first, second, mask_at = data[at], data[at + 1], at + 2
            length = second & 0x7F
            if length >= 126:
                mask_at += 2 if length == 126 else 8
                if mask_at > size:
                    break
                length = int.from_bytes(data[at + 2 : mask_at])
            if length > MAX_MESSAGE_BYTES or not second & _MASKED:
                self._pass_to_library(data[at:])  # Which raises, and knows the right close code.
                raise StreamError("not valid WebSocket: a frame is too large or has no mask")
            start = mask_at + _MASK_BYTES
            if (end := start + length) > size:
                break
            if first in (_WHOLE_BINARY, _WHOLE_TEXT) and self._fragmented is None:
                goes_on = self._take_message(first == _WHOLE_TEXT, apply_mask(data[start:end], data[mask_at:start]))
            else:
                goes_on = self._pass_to_library(data[at:end])
            if not goes_on:
                return False
            at = end
        del data[:at]
        return True

    def _pass_to_library(self, data: bytearray) -> bool:
        protocol = self._protocol
        protocol.receive_data(data)
        for event in protocol.events_received():
            if not (self._take_fragment(event) if isinstance(event, Frame) else self._answer(event)):
                return False
        if fault := protocol.parser_exc or protocol.handshake_exc:
            raise StreamError(f"not valid WebSocket: {str(fault)[:200]!r}")
        self._send_replies()
        return protocol.close_rcvd is None

    def _answer(self, request: object) -> bool:
        assert isinstance(request, Request)
        query = dict(parse_qsl(request.path.partition("?")[2]))
        if cause := why_refused(self._settings, request, query):
            self._refusals.note("unauthorised", self._sender, cause)
            self._protocol.send_response(self._protocol.reject(HTTPStatus.FORBIDDEN, f"Refused: {cause}.\n"))
            return False
        self._protocol.send_response(self._protocol.accept(request))
        if self._protocol.state is State.OPEN:
            self._messages = MediaMessages(self._host, self._settings.codec, join_address(*self._sender[:2]), query)
            self.is_established = True
        return True

    def _take_fragment(self, frame: Frame) -> bool:
        if frame.opcode not in (Opcode.BINARY, Opcode.TEXT, Opcode.CONT):
            return True
        self._fragmented = self._fragmented or frame.opcode
        self._fragments += frame.data
        if not frame.fin:
            return True
        is_text, payload = self._fragmented is Opcode.TEXT, bytes(self._fragments)
        self._fragmented, self._fragments = None, bytearray()
        return self._take_message(is_text, payload)

    def _take_message(self, is_text: bool, payload: bytes) -> bool:
        assert self._messages is not None
        self.has_news = True
        if not is_text:
            self._messages.receive_binary(payload)
            return True
        try:
            return self._messages.receive_text(payload.decode())
        except UnicodeDecodeError:
            raise StreamError("a text message is not UTF-8; send audio in binary messages") from None

    def end(self, reason: EndReason, fault: str = "") -> None:
        if self._messages:
            self._messages.end(reason, fault)
        if self._protocol.state is State.OPEN:
            codes = {"finished": CloseCode.NORMAL_CLOSURE, "error": CloseCode.POLICY_VIOLATION}
            cause = (fault or reason).encode()[:_CLOSE_REASON_BYTES].decode(errors="ignore")
            self._protocol.send_close(codes.get(reason, CloseCode.GOING_AWAY), cause)
        self._send_replies()

    def _send_replies(self) -> None:
        for data in self._protocol.data_to_send():
            self._send(data)


def _load_tls(settings: WebSocketSettings) -> ssl.SSLContext | None:
    if settings.certificate is None:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(settings.certificate, settings.private_key, password="")  # Or it would prompt.
    except OSError as error:
        cause = "expected a PEM certificate and its unencrypted key" if isinstance(error, ssl.SSLError) else None
        files = " and ".join(str(path) for path in (settings.certificate, settings.private_key) if path)
        raise ConfigError(f"cannot use {files} for TLS: {cause or error.strerror}") from None
    return context


class WebSocketSource(Source[WebSocketSettings]):
    settings_type = WebSocketSettings

    async def start(self) -> None:
        refusals = Refusals(self.settings.type, self.host)
        converse = partial(WebSocketCall, self.settings, self.host, refusals)
        self._listener = TcpListener(self.settings, refusals, converse, _load_tls(self.settings))

    async def stop(self) -> None:
        await self._listener.close()
