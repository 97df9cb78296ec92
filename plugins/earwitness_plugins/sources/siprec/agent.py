"""The SIP side of a recording server: transactions and dialogs. It answers requests, and never sends one."""

import re
import secrets
import socket
from collections.abc import Callable
from dataclasses import dataclass

from earwitness.errors import DaemonError, StreamError
from earwitness.pipeline.events import EndReason
from earwitness.service.source import Host
from earwitness_plugins.sources.common.connections import Send
from earwitness_plugins.sources.common.listener import Sender, join_address, split_address
from earwitness_plugins.sources.common.refusals import Refusals
from earwitness_plugins.sources.siprec.media import Ports
from earwitness_plugins.sources.siprec.message import Request, parameter, write_response
from earwitness_plugins.sources.siprec.metadata import MEDIA_TYPES
from earwitness_plugins.sources.siprec.session import Session, SiprecSettings, UnusableOfferError

TICK_S = 0.5
"""SIP's T1."""
_TRANSACTION_TICKS = 64
_RESEND_TICKS = {1, 3, *range(7, _TRANSACTION_TICKS, 8)}  # The wait doubles, up to 4 s.
_MOST_REMEMBERED = 4096
_METHODS = ("INVITE", "ACK", "BYE", "CANCEL", "OPTIONS", "UPDATE")
_EXTENSIONS = ("siprec", "timer")
_ABILITIES = (
    f"Allow: {', '.join(_METHODS)}",
    f"Supported: {', '.join(_EXTENSIONS)}",
    f"Accept: application/sdp, {', '.join(MEDIA_TYPES)}, multipart/mixed",
)
_UNKNOWN = "481 Call/Transaction Does Not Exist"
_UNQUOTABLE = re.compile(r'[^ -~]|["\\]')

_Respond = Callable[..., bytes]
_DialogKey = tuple[str, str | None, str | None]  # Call-ID, the peer's tag and ours.
_TransactionKey = tuple[int, str]  # A hash of what a request shares with its CANCEL, and the method.


@dataclass(frozen=True)
class Flow:
    """How a request came, and so how to answer it."""

    transport: str
    sender: Sender
    send: Send


@dataclass
class _Dialog:
    session: Session
    contact: str
    flow: Flow
    cseq: int
    heard_tick: int
    unacknowledged: bytes = b""  # The 200 to an INVITE.
    invite_cseq: int = 0
    invite_tick: int = 0


class Agent:
    def __init__(self, settings: SiprecSettings, host: Host, refusals: Refusals) -> None:
        self._settings, self._host, self._refusals = settings, host, refusals
        self._ports = Ports(settings, host, *settings.rtp_ports)
        self._dialogs: dict[_DialogKey, _Dialog] = {}
        self._responses: dict[_TransactionKey, tuple[int, bytes]] = {}  # Oldest first, with the tick of sending.
        self._tick = 0
        self.busy_senders: set[Sender] = set()
        """Those that had a dialog at the last tick."""

    def receive(self, request: Request, flow: Flow) -> None:
        if request.method == "ACK":
            dialog = self._dialogs.get(_dialog_key(request))
            if dialog and dialog.invite_cseq == request.cseq:
                dialog.unacknowledged = b""
            return
        key = _transaction_key(request, request.method)
        if key not in self._responses:
            if len(self._responses) >= _MOST_REMEMBERED:
                del self._responses[next(iter(self._responses))]
            self._responses[key] = self._tick, self._answer(request, flow)
        flow.send(self._responses[key][1])

    def tick(self) -> None:
        """Call every `TICK_S`."""
        self._tick += 1
        responses, lapsed = self._responses, self._tick - _TRANSACTION_TICKS
        while responses and responses[oldest := next(iter(responses))][0] < lapsed:
            del responses[oldest]
        for key, dialog in list(self._dialogs.items()):
            for track in dialog.session.tracks.values():
                if track.has_news:
                    track.has_news, dialog.heard_tick = False, self._tick
            if dialog.unacknowledged and self._tick - dialog.invite_tick - 1 in _RESEND_TICKS:
                dialog.flow.send(dialog.unacknowledged)
            if dialog.unacknowledged and dialog.invite_tick < lapsed:
                self._refusals.note("stalled", dialog.flow.sender, "no ACK came; can it reach the advertised address?")
                self._end(key, "error")
            elif (self._tick - dialog.heard_tick) * TICK_S > self._settings.idle_after:
                self._end(key, "idle")
        self.busy_senders = {dialog.flow.sender for dialog in self._dialogs.values()}

    def close(self) -> None:
        for key in list(self._dialogs):
            self._end(key, "shutdown")
        self._ports.receiver.close()

    def _end(self, key: _DialogKey, reason: EndReason) -> None:
        self._dialogs.pop(key).session.close(reason)

    def _answer(self, request: Request, flow: Flow) -> bytes:
        tag = request.tag("to") or secrets.token_hex(8)

        def respond(status: str, *headers: str, sdp: str = "") -> bytes:
            return write_response(request, flow.sender[:2], status, tag, headers, sdp)

        def refuse(status: str, kind: str, cause: str, *headers: str) -> bytes:
            self._refusals.note(kind, flow.sender, cause)
            return respond(status, f'Warning: 399 earwitness "{_UNQUOTABLE.sub("?", cause)}"', *headers)

        if request.method not in _METHODS:
            return respond("405 Method Not Allowed", *_ABILITIES)
        if request.method == "CANCEL":  # Every INVITE is answered at once, so there is never one to stop.
            return respond("200 OK" if _transaction_key(request, "INVITE") in self._responses else _UNKNOWN)
        if unknown := ", ".join(sorted(request.options("require").difference(_EXTENSIONS))):
            return refuse("420 Bad Extension", "unusable", f"it requires {unknown[:80]!r}", f"Unsupported: {unknown}")
        try:
            if request.tag("to"):
                return self._continue(request, flow, respond)
            if request.method != "INVITE":
                return respond("200 OK" if request.method == "OPTIONS" else _UNKNOWN, *_ABILITIES)
            if "siprec" not in request.options("require"):
                return refuse("421 Extension Required", "unusable", "the INVITE is not SIPREC", "Require: siprec")
            if "+sip.src" not in request.header("contact").lower():
                return refuse("403 Forbidden", "unusable", "Contact lacks the feature tag +sip.src")
            return self._begin(request, flow, tag, respond)
        except UnusableOfferError as error:
            return refuse("488 Not Acceptable Here", "unusable", str(error))
        except StreamError as error:
            return refuse("400 Bad Request", "malformed", str(error))
        except DaemonError as error:
            return refuse("503 Service Unavailable", "over_limit", str(error))

    def _begin(self, request: Request, flow: Flow, tag: str, respond: _Respond) -> bytes:
        if len(self._dialogs) >= self._settings.max_streams:  # A session may outlive its streams.
            raise DaemonError(f"`max_streams` is {self._settings.max_streams}")
        address, port = self._own_address(flow.sender), split_address(self._settings.listen)[1]
        session = Session(self._settings, self._host, self._ports, address)
        session.update(request)
        contact = f"Contact: <sip:earwitness@{join_address(address, port)};transport={flow.transport}>;+sip.srs"
        dialog = _Dialog(session, contact, flow, request.cseq, self._tick)
        self._dialogs[request.header("call-id"), request.tag("from"), tag] = dialog
        return self._accept(dialog, request, respond)

    def _continue(self, request: Request, flow: Flow, respond: _Respond) -> bytes:
        if (dialog := self._dialogs.get(key := _dialog_key(request))) is None:
            return respond(_UNKNOWN)
        if request.cseq <= dialog.cseq:
            return respond("500 Request Out Of Order")
        dialog.flow, dialog.cseq, dialog.heard_tick = flow, request.cseq, self._tick
        if request.method == "BYE":
            self._end(key, "finished")
        if request.method in ("BYE", "OPTIONS"):
            return respond("200 OK")
        dialog.session.update(request)
        return self._accept(dialog, request, respond)

    def _accept(self, dialog: _Dialog, request: Request, respond: _Respond) -> bytes:
        # To a re-INVITE without an offer, the last answer serves as ours.
        needs_sdp = request.method == "INVITE" or "application/sdp" in request.parts()
        headers = dialog.contact, *_ABILITIES, *_session_timer(request)
        response = respond("200 OK", *headers, sdp=dialog.session.answer if needs_sdp else "")
        if request.method == "INVITE":
            dialog.unacknowledged, dialog.invite_cseq, dialog.invite_tick = response, request.cseq, self._tick
        return response

    def _own_address(self, sender: Sender) -> str:
        address = str(self._settings.advertise or split_address(self._settings.listen)[0])
        if address not in ("0.0.0.0", "::"):
            return address
        try:
            with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_DGRAM) as probe:
                probe.connect(sender)  # Sends nothing, but picks the interface.
                return str(probe.getsockname()[0])
        except OSError as error:
            raise DaemonError(f"cannot tell which address to advertise: {error.strerror}") from None


def _dialog_key(request: Request) -> _DialogKey:
    return request.header("call-id"), request.tag("from"), request.tag("to")


def _transaction_key(request: Request, method: str) -> _TransactionKey:
    return hash((request.top_via, request.header("call-id"), request.cseq)), method


def _session_timer(request: Request) -> list[str]:
    """Agree to a timer that the peer refreshes (RFC 4028). Saying nothing declines any other."""
    expiry = request.header("session-expires")
    can_refresh = "timer" in request.options("supported") | request.options("require")
    if not expiry or not can_refresh or parameter(expiry, "refresher") == "uas":
        return []
    return [f"Session-Expires: {expiry.partition(';')[0].strip()};refresher=uac", "Require: timer"]
