"""What the sinks that reach a broker share: its address, credentials and TLS."""

import ssl
from typing import ClassVar, Self
from urllib.parse import urlsplit

from pydantic import SecretStr, field_validator, model_validator

from earwitness.config import ConfigPath, SinkSettings
from earwitness.errors import ConfigError


class BrokerSettings(SinkSettings):
    """A subclass gives `url` its default."""

    plain_scheme: ClassVar[str]
    tls_scheme: ClassVar[str]

    url: str
    user: str | None = None
    password: SecretStr | None = None
    password_file: ConfigPath | None = None
    ca_file: ConfigPath | None = None

    @field_validator("url")
    @classmethod
    def _is_an_address(cls, url: str) -> str:
        if "@" in url:  # A URL gets printed and logged.
            raise ValueError("give `user` and `password` as keys of their own, not in the URL")
        parts = urlsplit(url)
        if parts.scheme not in (cls.plain_scheme, cls.tls_scheme) or not parts.hostname or parts.port == 0:
            raise ValueError(f"expected {cls.plain_scheme}://host:port, or {cls.tls_scheme}://host:port for TLS")
        return url

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if self.password and self.password_file:
            raise ValueError("give password or password_file, not both")
        if self.ca_file and not self.uses_tls:
            raise ValueError(f"ca_file is for TLS, which needs a url that begins {self.tls_scheme}://")
        return self

    @property
    def uses_tls(self) -> bool:
        return urlsplit(self.url).scheme == self.tls_scheme

    def read_password(self) -> str | None:
        if self.password_file is None:
            return self.password.get_secret_value() if self.password else None
        try:
            return self.password_file.read_text("utf-8-sig").rstrip("\r\n")
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", "not a text file")
            raise ConfigError(f"the {self.type} sink cannot read {self.password_file}: {cause}") from None

    def make_tls_context(self) -> ssl.SSLContext | None:
        try:
            return ssl.create_default_context(cafile=self.ca_file) if self.uses_tls else None
        except OSError as error:
            raise ConfigError(f"the {self.type} sink cannot use {self.ca_file}: {error.strerror}") from None
