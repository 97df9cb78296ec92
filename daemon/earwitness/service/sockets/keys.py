"""CURVE keys, in ZeroMQ's own certificate files: `NAME.key` to hand out, and `NAME.key_secret` to keep."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import zmq.auth

from earwitness.config import DAEMON_KEY, KEY_NAME, Config
from earwitness.errors import ConfigError
from earwitness.outputs import make_private_folder

_KEY = re.compile(rb"[0-9a-zA-Z.\-:+=^!/*?&<>()\[\]{}@%$#]{40}")  # Z85.
_MOST_BYTES = 1 << 16


def public_path(folder: Path, name: str) -> Path:
    return folder / f"{name}.key"


def secret_path(folder: Path, name: str) -> Path:
    return folder / f"{name}.key_secret"


def key_names(folder: Path) -> list[str]:
    return sorted({path.stem for pattern in ("*.key", "*.key_secret") for path in folder.glob(pattern)})


def make_key(folder: Path, name: str) -> None:
    if not re.fullmatch(KEY_NAME, name):
        raise ConfigError(f"a key's name is up to 64 letters, digits, dots, dashes and underscores, not {name!r}")
    umask = os.umask(0o077)
    try:
        make_private_folder(folder)
        if name in key_names(folder):
            raise ConfigError(f"{folder} already has a key called {name!r}; delete its files to replace it")
        zmq.auth.create_certificates(folder, name)
        public_path(folder, name).chmod(0o644)
    except OSError as error:
        raise ConfigError(f"cannot write to {folder}: {error.strerror}") from None
    finally:
        os.umask(umask)


def _read(path: Path) -> tuple[bytes, bytes | None]:
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise ValueError
        public, secret = zmq.auth.load_certificate(path)
        if not all(_KEY.fullmatch(key) for key in (public, secret) if key is not None):
            raise ValueError
    except FileNotFoundError:
        raise ConfigError(
            f"there is no key {path}; copy it there, or make it with `earwitness keys new {path.stem}`"
        ) from None
    except OSError as error:
        raise ConfigError(f"cannot read the key {path}: {error.strerror}") from None
    except (ValueError, IndexError):
        raise ConfigError(f"{path} is not a ZeroMQ certificate") from None
    return public, secret


def read_public(folder: Path, name: str) -> bytes:
    public, secret = public_path(folder, name), secret_path(folder, name)
    return _read(secret if os.path.exists(secret) and not os.path.exists(public) else public)[0]  # noqa: PTH110


def read_pair(folder: Path, name: str) -> tuple[bytes, bytes]:
    """The public key, and the secret one."""
    public, secret = _read(path := secret_path(folder, name))
    if secret is None:
        raise ConfigError(f"{path} holds no secret key")
    if path.stat().st_mode & 0o007:
        raise ConfigError(f"the key {path} is open to every user; run `chmod o-rwx` on it")
    return public, secret


@dataclass(frozen=True)
class ClientKeys:
    """What a client needs for a `tcp://` endpoint."""

    public: bytes
    secret: bytes = field(repr=False)
    daemon: bytes

    @classmethod
    def read(cls, folder: str | os.PathLike[str], name: str) -> Self:
        """From `NAME.key_secret` and `daemon.key`."""
        return cls(*read_pair(Path(folder), name), read_public(Path(folder), DAEMON_KEY))

    @classmethod
    def from_config(cls, config: Config) -> Self:
        return cls.read(config.keys, config.client_key or DAEMON_KEY)
