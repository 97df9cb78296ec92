"""Which HTTP requests may open a WebSocket."""

import base64
import hmac
import re
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from websockets.http11 import Request

from earwitness_plugins.sources.websocket.settings import WebSocketSettings


def why_refused(settings: WebSocketSettings, request: Request, query: dict[str, str]) -> str | None:
    if settings.asks_credential():
        return (
            None if _has_credential(settings, request, query) else "its token or Twilio signature is missing or wrong"
        )
    hosts = request.headers.get_all("Host")
    if any(_may_be_a_page(origin, hosts) for origin in request.headers.get_all("Origin")):
        return "its Origin may be a web page's; dial an IP address, or set a `token`"
    return None


def _may_be_a_page(origin: str, hosts: list[str]) -> bool:
    """Any web page can reach loopback. Some PBXs send an origin too: the address that they dialled.

    No page comes from this very address and port, since none is served here. One can come from the same host name,
    which its owner may point anywhere (DNS rebinding).
    """
    scheme, _, authority = origin.rpartition("://")
    if scheme in ("ws", "wss"):
        return False
    try:
        if (name := urlsplit(f"//{authority}").hostname) != "localhost":
            ip_address(name or "")
    except ValueError:
        return True
    return hosts != [authority]


def _offered_tokens(request: Request, query: dict[str, str]) -> list[bytes]:
    offered = [query.get("token", "").encode(errors="replace")]
    for header in request.headers.get_all("Authorization"):
        scheme, _, value = header.partition(" ")
        with suppress(ValueError):  # It cannot be decoded.
            if scheme.lower() == "basic":
                offered.append(base64.b64decode(value).partition(b":")[2])
            elif scheme.lower() == "bearer":
                offered.append(value.strip().encode())
    return offered


def _has_credential(settings: WebSocketSettings, request: Request, query: dict[str, str]) -> bool:
    pairs = []
    if settings.token:
        pairs += [(settings.token.get_secret_value().encode(), token) for token in _offered_tokens(request, query)]
    if settings.twilio_auth_token and settings.twilio_url:
        key, url = settings.twilio_auth_token.get_secret_value().encode(), settings.twilio_url.removesuffix("/")
        # Twilio may add a slash or drop the port before it signs.
        for signed in (form + end for form in (url, re.sub(r":\d+(?=/|$)", "", url, count=1)) for end in ("", "/")):
            signature = base64.b64encode(hmac.digest(key, signed.encode(), "sha1"))
            pairs += [
                (signature, given.encode(errors="replace")) for given in request.headers.get_all("X-Twilio-Signature")
            ]
    return any(hmac.compare_digest(*pair) for pair in pairs)
