"""SIP requests and their responses on the wire (RFC 3261, sections 7 and 18)."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from earwitness.errors import StreamError

MAX_MESSAGE_BYTES = 65_535

Headers = dict[str, list[str]]
"""Each line's value, in order, under the header's full name in lower case."""

_COMPACT = {
    "c": "content-type",
    "f": "from",
    "i": "call-id",
    "k": "supported",
    "l": "content-length",
    "m": "contact",
    "t": "to",
    "v": "via",
    "x": "session-expires",
}
_BLANK_LINE = re.compile(rb"\n\r?\n")
_REQUEST_LINE = re.compile(r"([A-Z]{1,20}) \S+ SIP/2\.0")
_CSEQ = re.compile(r"([0-9]{1,10})\s+([A-Z]+)")
_SENT_BY = re.compile(r"SIP\s*/\s*2\.0\s*/\s*\w+\s+(?:\[[^]]*]|[^\s:;,]+)(?:\s*:\s*([0-9]{1,5}))?", re.IGNORECASE)
_DEFAULT_PORT = 5060


@dataclass(frozen=True)
class Request:
    method: str
    headers: Headers
    body: bytes
    cseq: int

    def header(self, name: str) -> str:
        return self.headers.get(name, [""])[0]

    def options(self, name: str) -> set[str]:
        """The entries of a header such as Require."""
        return {entry.strip().lower() for line in self.headers.get(name, []) for entry in line.split(",")} - {""}

    def tag(self, name: str) -> str | None:
        return parameter(self.header(name).rpartition(">")[2], "tag")

    @property
    def top_via(self) -> str:
        return self.header("via").partition(",")[0]

    def reply_port(self, source_port: int) -> int:
        """Over UDP, where the sender listens for responses (RFC 3581)."""
        sent_by = _SENT_BY.match(self.top_via)
        if sent_by is None or parameter(self.top_via, "rport") is not None:
            return source_port
        port = int(sent_by[1] or _DEFAULT_PORT)
        return port if 0 < port < 1 << 16 else source_port

    def parts(self) -> dict[str, bytes]:
        """The body, or each part of a multipart one, by media type."""
        content_type = self.header("content-type")
        boundary = parameter(content_type, "boundary")
        if not (_media_type(content_type).startswith("multipart/") and boundary):
            return {_media_type(content_type): self.body} if self.body.strip() else {}
        parts = {}
        for part in (b"\n" + self.body).split(b"\n--" + boundary.encode())[1:]:
            if part.startswith(b"--"):
                break
            head, body = _split_at_blank_line(part)
            parts[_media_type(_parse_headers(_lines(head)[1:]).get("content-type", [""])[0])] = body.removesuffix(b"\r")
        return parts


def parameter(value: str, name: str) -> str | None:
    """What follows `;name=` in a header's value; empty for a bare `;name`."""
    for entry in value.split(";")[1:]:
        key, _, found = entry.partition("=")
        if key.strip().lower() == name:
            return found.strip().strip('"')
    return None


def _media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def _split_at_blank_line(data: bytes) -> tuple[bytes, bytes]:
    head, *rest = _BLANK_LINE.split(data, maxsplit=1)
    return head, b"".join(rest)


def _lines(head: bytes) -> list[str]:
    return [line.decode(errors="replace") for line in head.splitlines()]


def _parse_headers(lines: list[str]) -> Headers:
    headers: Headers = {}
    values: list[str] = []
    for line in lines:
        if values and line.startswith((" ", "\t")):
            values[-1] = f"{values[-1]} {line.strip()}".strip()
        elif line:
            name, colon, value = line.partition(":")
            if not colon:
                raise StreamError(f"the SIP header line {line[:40]!r} has no colon")
            name = name.strip().lower()
            values = headers.setdefault(_COMPACT.get(name, name), [])
            values.append(value.strip())
    return headers


def _content_length(headers: Headers) -> int | None:
    if "content-length" not in headers:
        return None
    length, *others = set(headers["content-length"])
    if others or not re.fullmatch("[0-9]{1,9}", length):
        raise StreamError("Content-Length is not one number")
    return int(length)


def parse_request(message: bytes) -> Request | None:
    """None for a response or a keep-alive. Raises `StreamError` for what is too broken to answer."""
    head, body = _split_at_blank_line(message.lstrip(b"\r\n\0 "))
    first, *lines = _lines(head) or [""]
    if not head or first.startswith("SIP/2.0 "):
        return None
    if not (request_line := _REQUEST_LINE.fullmatch(first)):
        raise StreamError(f"{first[:40]!r} does not begin a SIP request")
    headers = _parse_headers(lines)
    for name in ("via", "from", "to", "call-id", "cseq"):
        if not headers.get(name, [""])[0]:
            raise StreamError(f"the request has no {name} header")
    cseq, length = _CSEQ.fullmatch(headers["cseq"][0]), _content_length(headers)
    if not cseq or cseq[2] != request_line[1]:
        raise StreamError("CSeq is not a number and the request's method")
    if length is not None and length > len(body):
        raise StreamError("the body is shorter than Content-Length")
    return Request(request_line[1], headers, body[:length], int(cseq[1]))


class Framer:
    """Cuts a TCP stream into messages."""

    def __init__(self) -> None:
        self._unread = bytearray()
        self._searched = 0
        self._size: int | None = None  # Of the message that is arriving, once its headers have.

    def push(self, data: bytes) -> list[bytes]:
        self._unread += data
        messages = []
        while (size := self._measure()) is not None and size <= len(self._unread):
            messages.append(bytes(self._unread[:size]))
            del self._unread[:size]
            self._size, self._searched = None, 0
        return messages

    def _measure(self) -> int | None:
        if self._size is None:
            if self._unread.startswith((b"\r", b"\n")):
                self._unread = self._unread.lstrip(b"\r\n")
            if blank := _BLANK_LINE.search(self._unread, self._searched):
                headers = _parse_headers(_lines(bytes(self._unread[: blank.start()]))[1:])
                self._size = blank.end() + (_content_length(headers) or 0)
            self._searched = max(len(self._unread) - 2, 0)
        if (self._size or len(self._unread)) > MAX_MESSAGE_BYTES:
            raise StreamError(f"a SIP message is over {MAX_MESSAGE_BYTES} bytes")
        return self._size


def write_response(
    request: Request, source: tuple[str, int], status: str, to_tag: str, headers: Iterable[str] = (), sdp: str = ""
) -> bytes:
    """`source` is where the request came from, and `headers` are whole lines."""
    top = re.sub(r";\s*rport(?![\w=])", f";rport={source[1]}", request.top_via.rstrip(), flags=re.IGNORECASE)
    first_via = f"{top};received={source[0]}{request.header('via').removeprefix(request.top_via)}"
    lines = [
        f"SIP/2.0 {status}",
        *(f"Via: {via}" for via in (first_via, *request.headers["via"][1:])),
        *(f"Record-Route: {route}" for route in request.headers.get("record-route", [])),
        f"From: {request.header('from')}",
        f"To: {request.header('to')}" + ("" if request.tag("to") else f";tag={to_tag}"),
        f"Call-ID: {request.header('call-id')}",
        f"CSeq: {request.cseq} {request.method}",
        *headers,
        *(["Content-Type: application/sdp"] if sdp else []),
        f"Content-Length: {len(sdp.encode())}",
    ]
    return "\r\n".join([*lines, "", sdp]).encode()
