"""The WebSocket source's entry in the config."""

import socket
from typing import Self

from pydantic import Field, SecretStr, field_validator, model_validator

from earwitness.config import ConfigPath
from earwitness_plugins.sources.common.connections import SignalledSettings
from earwitness_plugins.sources.common.tap import RawCodec, parse_raw_codec

_SHORTEST_SECRET_CHARS = 16


class WebSocketSettings(SignalledSettings):
    shared_kind = socket.SOCK_STREAM

    listen: str = "127.0.0.1:8765"
    codec: RawCodec = parse_raw_codec("slin")
    """Of binary messages, if neither the URL nor the peer says."""
    token: SecretStr | None = None
    twilio_auth_token: SecretStr | None = None
    twilio_url: str | None = Field(default=None, pattern=r"^wss?://")
    certificate: ConfigPath | None = None
    private_key: ConfigPath | None = None

    @field_validator("token", "twilio_auth_token")
    @classmethod
    def _is_long_enough(cls, secret: SecretStr) -> SecretStr:
        if len(secret) < _SHORTEST_SECRET_CHARS:  # A plain length constraint would print the secret.
            raise ValueError(f"expected {_SHORTEST_SECRET_CHARS} characters or more")
        return secret

    @model_validator(mode="after")
    def _keys_come_in_pairs(self) -> Self:
        if (self.twilio_auth_token is None) != (self.twilio_url is None):
            raise ValueError("twilio_auth_token and twilio_url go together: Twilio signs the URL in your TwiML")
        if self.private_key and not self.certificate:
            raise ValueError("private_key needs a certificate")
        return self

    def asks_credential(self) -> bool:
        return bool(self.token or self.twilio_auth_token)
