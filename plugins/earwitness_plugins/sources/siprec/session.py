"""One recording session: its offer and metadata as they change, and the tracks that follow from them."""

import secrets
from typing import Literal

from pydantic import IPvAnyAddress, field_validator

from earwitness.errors import DaemonError, StreamError
from earwitness.pipeline.events import EndReason, Meta
from earwitness.service.source import Host
from earwitness_plugins.sources.common.connections import SignalledSettings
from earwitness_plugins.sources.common.tap import label
from earwitness_plugins.sources.siprec.media import Ports, Track
from earwitness_plugins.sources.siprec.message import Request
from earwitness_plugins.sources.siprec.metadata import MEDIA_TYPES, Metadata, Participant
from earwitness_plugins.sources.siprec.sdp import Media, answer_media, parse_offer, write_answer


class SiprecSettings(SignalledSettings):
    listen: str = "127.0.0.1:5090"
    rtp_ports: tuple[int, int] = (24000, 27999)
    advertise: IPvAnyAddress | None = None
    caller: Literal["first", "last"] = "first"

    @field_validator("rtp_ports")
    @classmethod
    def _is_a_range(cls, ports: tuple[int, int]) -> tuple[int, int]:
        if not 0 < ports[0] < ports[1] < 1 << 16:
            raise ValueError("expected the first and the last port, such as [24000, 27999]")
        return ports


class UnusableOfferError(StreamError):
    """Well formed, but with nothing that can be scored."""


class Session:
    def __init__(self, settings: SiprecSettings, host: Host, ports: Ports, address: str) -> None:
        """`address` is where the peer is told to send."""
        self._settings, self._host, self._ports, self._address = settings, host, ports, address
        self.tracks: dict[int, Track] = {}  # By the index of the media line.
        self._offer: list[Media] = []
        self._metadata = Metadata()
        self._claim: str | None = None
        self._caller: Participant | None = None
        self._caller_line: int | None = None
        self._sdp_id, self._sdp_version = secrets.randbits(31), 0
        self._answered: list[str] = []

    @property
    def answer(self) -> str:
        return write_answer(self._address, self._sdp_id, self._sdp_version, self._answered)

    def update(self, request: Request) -> None:
        """Follow an INVITE or UPDATE. If that raises, the session is as it was."""
        parts, metadata, offer = request.parts(), self._metadata, self._offer
        sip_call_id = label(request.header("call-id"), "Call-ID")
        claim = label(request.header("x-earwitness-claim"), "X-Earwitness-Claim")
        for document in (parts[kind] for kind in MEDIA_TYPES if kind in parts):
            metadata = metadata.updated(document)
        if "application/sdp" in parts:
            offer = parse_offer(parts["application/sdp"])
        usable = [line for line, media in enumerate(offer) if media.formats()]
        if not self._offer and not usable:
            raise UnusableOfferError("no audio was offered as plain RTP in G.711, G.722, G.729, GSM, Opus or L16")
        if not self._offer and all(len(metadata.talkers(offer[line].label)) > 1 for line in usable):
            raise UnusableOfferError("the talkers are mixed; send a stream for each")
        self._follow_offer(offer, usable)
        if self._metadata.call_id not in ("", metadata.call_id):  # A persistent session has moved to its next call.
            self._claim = self._caller = self._caller_line = None
        self._metadata, self._claim = metadata, claim or self._claim
        self._assign_tracks(sip_call_id)

    def close(self, reason: EndReason) -> None:
        for track in self.tracks.values():
            track.close(reason)

    def _follow_offer(self, offer: list[Media], usable: list[int]) -> None:
        added: dict[int, Track] = {}
        try:
            for line in usable:
                if line not in self.tracks:
                    added[line] = Track(self._settings, self._host, self._ports)
        except DaemonError:
            for track in added.values():
                track.close("overloaded")
            raise
        for line in list(self.tracks):
            if line not in usable:
                self.tracks.pop(line).close("finished")
            elif self._offer[line].is_sending and not offer[line].is_sending:
                self.tracks[line].hold()
        self.tracks, self._offer = dict(sorted((self.tracks | added).items())), offer
        answered = []
        for line, media in enumerate(offer):
            answered += answer_media(media, self.tracks[line].port if line in self.tracks else 0)
        for line, track in self.tracks.items():
            track.formats.update(offer[line].formats())
        self._sdp_version += answered != self._answered
        self._answered = answered

    def _assign_tracks(self, sip_call_id: str) -> None:
        talkers = {line: self._metadata.talkers(self._offer[line].label) for line in self.tracks}
        self._find_caller(talkers)
        for line, track in self.tracks.items():
            meta: Meta = {"call_id": self._metadata.call_id or sip_call_id, "sip_call_id": sip_call_id}
            talker = next(iter(talkers[line]), Participant())
            meta |= {key: text for key, text in (("participant", talker.aor), ("name", talker.name)) if text}
            role = "caller" if line == self._caller_line else "callee"
            is_mixed = len(talkers[line]) > 1
            track.assign(None if is_mixed else (meta, role), self._claim if role == "caller" else None)

    def _find_caller(self, talkers: dict[int, list[Participant]]) -> None:
        """Whoever takes the caller's place is held to the caller's claim; it never passes to the other side."""
        listed = list(self._metadata.participants.values())[:: 1 if self._settings.caller == "first" else -1]
        if self._caller is None and listed:
            self._caller = next((each for each in listed if each.is_calling), listed[0])
        own = [line for line, on_line in talkers.items() if on_line == [self._caller]]
        if own:
            self._caller_line = own[0]
        elif self._caller_line is None:
            unnamed = [line for line, on_line in talkers.items() if not on_line]
            self._caller_line = next(iter(unnamed if self._settings.caller == "first" else unnamed[::-1]), None)
