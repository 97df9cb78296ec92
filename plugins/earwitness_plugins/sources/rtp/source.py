"""Plain RTP with no signalling, many calls on one port: a media tap, or Asterisk's external media."""

import socket
from typing import Annotated

from pydantic import Field, PlainSerializer, PlainValidator

from earwitness.service.source import Source
from earwitness_plugins.sources.common.listener import ListenerSettings
from earwitness_plugins.sources.common.refusals import Refusals
from earwitness_plugins.sources.rtp.calls import CallTable
from earwitness_plugins.sources.rtp.packet import Format, parse_format
from earwitness_plugins.sources.rtp.receiver import RtpReceiver

_PayloadType = Annotated[int, Field(ge=0, le=127)]
_NamedFormat = Annotated[Format, PlainValidator(lambda name: parse_format(str(name))), PlainSerializer(str)]


class RtpSettings(ListenerSettings):
    shared_kind = socket.SOCK_DGRAM

    listen: str = "127.0.0.1:4000"
    payload_types: dict[_PayloadType, _NamedFormat] = Field(default_factory=dict)


class RtpSource(Source[RtpSettings]):
    settings_type = RtpSettings

    async def start(self) -> None:
        settings, bound = self.settings, self.settings.bind(socket.SOCK_DGRAM)
        self._receiver = receiver = RtpReceiver()
        calls = CallTable(settings, settings.payload_types, self.host, receiver.joiner, Refusals("rtp", self.host))
        receiver.add(bound, calls)

    async def stop(self) -> None:
        self._receiver.close()
