"""Every top-level key, with its default and its checks."""

import grp
import re
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    IPvAnyAddress,
    SerializeAsAny,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from earwitness.config.places import ConfigPath, beside_config, data_dir, runtime_dir
from earwitness.config.settings import Settings, SinkSettings, SourceSettings
from earwitness.config.store_location import StoreLocation
from earwitness.registry import Kind, load_plugin

DAEMON_KEY = "daemon"
KEY_NAME = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"

Right = Literal["listen", "control"]
_KeyName = Annotated[str, Field(pattern=KEY_NAME)]


class Config(Settings):
    store: StoreLocation = Field(default_factory=lambda: data_dir() / "speakers.db")
    store_key: ConfigPath | None = None
    keep_audio: bool = True
    keep_days: float | None = Field(default=None, gt=0, le=36500)
    group: str | None = None
    model: ConfigPath | None = None
    calibration: ConfigPath | None = None
    publish: str = Field(default_factory=lambda: f"ipc://{runtime_dir()}/events")
    control: str = Field(default_factory=lambda: f"ipc://{runtime_dir()}/control")
    keys: ConfigPath = Field(default_factory=lambda: data_dir() / "keys")
    clients: dict[_KeyName, Right] = Field(default_factory=dict)
    client_key: _KeyName | None = None
    interval: float = Field(default=0.25, ge=0.01, le=10)
    false_accept: float = Field(default=0.01, gt=0, le=0.5)
    workers: int = Field(default=1, ge=1, le=256)
    max_streams: int = Field(default=1000, ge=1)
    max_load: float = Field(default=0.8, gt=0, le=1)
    metrics_port: int | None = Field(default=None, ge=1, le=65535)
    metrics_host: IPvAnyAddress = IPv4Address("127.0.0.1")
    log_format: Literal["text", "json"] = "text"
    log_level: Literal["info", "warning", "error"] = "info"
    scorers: dict[str, bool] = Field(default_factory=dict)
    sources: list[SerializeAsAny[SourceSettings]] = Field(default_factory=list)
    sinks: list[SerializeAsAny[SinkSettings]] = Field(default_factory=list)

    @field_validator("group")
    @classmethod
    def _group_exists(cls, group: str) -> str:
        try:
            return grp.getgrnam(group).gr_name
        except KeyError:
            raise ValueError(f"this machine has no group called {group!r}") from None

    @field_validator("publish", "control")
    @classmethod
    def _is_local(cls, endpoint: str, info: ValidationInfo) -> str:
        if not endpoint.startswith("ipc://") or endpoint.startswith(("ipc://@", "ipc://*")) or endpoint == "ipc://":
            raise ValueError(f"expected ipc:// and a path, not {endpoint!r}: only file permissions guard the sockets")
        return f"ipc://{beside_config(Path(endpoint.removeprefix('ipc://')), info)}"

    @field_validator("publish", "control", mode="wrap")
    @classmethod
    def _may_be_tcp(cls, endpoint: Any, as_local: ValidatorFunctionWrapHandler) -> Any:
        if not str(endpoint).startswith("tcp://"):
            return as_local(endpoint)
        parts = re.fullmatch(r"tcp://(?:\*|[\w.-]+|\[[0-9a-fA-F:.]+\]):([0-9]{1,5})", endpoint)
        if not parts or not 0 < int(parts[1]) < 1 << 16:
            raise ValueError(f"expected tcp://host:port, not {endpoint!r}")
        return endpoint.replace("//localhost:", "//127.0.0.1:")  # ZeroMQ binds to no host name.

    @field_validator("sources", "sinks", mode="plain")
    @classmethod
    def _by_plugin(cls, entries: Any, info: ValidationInfo) -> list[Settings]:
        kind: Kind = "source" if info.field_name == "sources" else "sink"
        example = "microphone" if kind == "source" else "nats"
        if not isinstance(entries, list) or not all(isinstance(entry, dict) and "type" in entry for entry in entries):
            raise ValueError(f"expected a list whose entries each have a type, such as `- {{type: {example}}}`")
        return [
            load_plugin(kind, str(entry["type"])).settings_type.model_validate(entry, context=info.context)
            for entry in entries
        ]

    @model_validator(mode="after")
    def _endpoints_differ(self) -> Self:
        if self.publish == self.control:
            raise ValueError("publish and control need different endpoints")
        return self

    @model_validator(mode="after")
    def _tcp_has_keys(self) -> Self:
        if self.uses_tcp and not self.clients and not self.client_key:
            raise ValueError(
                "tcp:// needs CURVE keys from `earwitness keys new`: give the daemon `clients`, such as "
                "{dashboard: listen}, or a client its `client_key`"
            )
        return self

    @property
    def uses_tcp(self) -> bool:
        return any(endpoint.startswith("tcp://") for endpoint in (self.publish, self.control))
