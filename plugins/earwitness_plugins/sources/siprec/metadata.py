"""Who talks on which stream, from SIPREC's XML (RFC 7865, and the drafts that many SBCs still send)."""

from dataclasses import dataclass, field
from xml.etree.ElementTree import Element, ParseError, fromstring

from earwitness.errors import StreamError
from earwitness_plugins.sources.common.tap import label

MEDIA_TYPES = ("application/rs-metadata+xml", "application/rs-metadata")
MAX_ENTRIES = 256


@dataclass(frozen=True)
class Participant:
    aor: str = ""
    name: str = ""
    is_calling: bool = False  # Oracle's extension; the RFC has no roles.


@dataclass(frozen=True)
class Metadata:
    call_id: str = ""
    participants: dict[str, Participant] = field(default_factory=dict)  # By id, in the order listed.
    labels: dict[str, str] = field(default_factory=dict)  # By stream id.
    sends: dict[str, list[str]] = field(default_factory=dict)  # Stream ids, by participant id.

    def talkers(self, sdp_label: str | None) -> list[Participant]:
        return [
            participant
            for key, participant in self.participants.items()
            if sdp_label and any(self.labels.get(stream) == sdp_label for stream in self.sends.get(key, []))
        ]

    def updated(self, document: bytes) -> "Metadata":
        """After a complete document, or a partial one."""
        root = _parse(document)
        modes = _texts(root, "datamode") + _texts(root, "dataMode")
        old = self if "partial" in modes else Metadata()
        participants, labels, sends = dict(old.participants), dict(old.labels), dict(old.sends)
        for element in root.findall("{*}stream"):
            labels |= {_id(element, "stream"): text for text in _texts(element, "label")}
        for element in root.findall("{*}participant"):
            key = _id(element, "participant")
            participants[key] = _participant(element, participants.get(key, Participant()))
            if streams := _texts(element, "send"):
                sends[key] = streams
        for element in root.findall("{*}participantstreamassoc"):
            sends[_id(element, "participant")] = _texts(element, "send")
        for element in root.findall("{*}participant") + root.findall("{*}participantsessionassoc"):
            if _texts(element, "disassociate-time"):
                participants.pop(_id(element, "participant"), None)
                sends.pop(_id(element, "participant"), None)
        if max(len(participants), len(labels), len(sends), sum(map(len, sends.values()))) > MAX_ENTRIES:
            raise StreamError(f"the metadata has over {MAX_ENTRIES} participants or streams")
        call_ids = [text.partition(";")[0].strip() for text in _texts(root, "sipSessionID")]
        return Metadata(next(iter(call_ids), self.call_id), participants, labels, sends)


def _parse(document: bytes) -> Element:
    text = document.decode("utf-8-sig", errors="replace").strip()
    if "<!DOCTYPE" in text or "\0" in text:  # Entities can expand without limit, and UTF-16 would hide them.
        raise StreamError("the metadata must be UTF-8, with no DOCTYPE")
    try:
        return fromstring(text)
    except ParseError as error:
        raise StreamError(f"the metadata is not XML: {error}") from None


def _texts(element: Element, name: str) -> list[str]:
    found = (each.text.strip() for each in element.iterfind(f".//{{*}}{name}") if each.text)
    return [label(text, name) for text in found if text]


def _id(element: Element, kind: str) -> str:
    return label(element.get(f"{kind}_id") or element.get("id", ""), "an id")


def _participant(element: Element, old: Participant) -> Participant:
    aors = [label(each.get("aor", ""), "aor") for each in element.findall("{*}nameID")] + _texts(element, "aor")
    return Participant(
        aor=next(filter(None, aors), old.aor),
        name=next(iter(_texts(element, "name")), old.name),
        is_calling=old.is_calling or "true" in _texts(element, "callingParty"),
    )
