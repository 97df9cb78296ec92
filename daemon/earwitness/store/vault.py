"""Keys, and encrypting with them: AES-256-GCM, with each piece bound to the place where it is kept."""

import codecs
import hmac
import os
import secrets
import shutil
from collections.abc import Sequence
from pathlib import Path

import msgpack

from earwitness.errors import StoreError
from earwitness.outputs import replacing

CREDENTIAL = "store-key"
_NONCE_BYTES = 12
_LEAST_KEY_BYTES, _MOST_KEY_BYTES = 24, 4096  # 32 random bytes may begin or end with some that count as white space.

Place = Sequence[str | bytes | int]


class StoreKeyError(StoreError):
    """A key that is missing or does not fit."""


def find_key(configured: Path | None) -> Path | None:
    """The systemd credential comes first, so that one config serves both the unit and an admin's commands."""
    folder = os.environ.get("CREDENTIALS_DIRECTORY")
    return Path(folder, CREDENTIAL) if folder and Path(folder, CREDENTIAL).exists() else configured


def make_key(path: Path, group: str | None = None) -> None:
    with replacing(path, private=True) as file:
        file.write(f"{secrets.token_hex(32)}\n".encode())
    try:
        if group:
            shutil.chown(path, group=group)
            path.chmod(0o640)
        folder = os.open(path.parent, os.O_RDONLY)
        os.fsync(folder)  # A power cut must not leave an encrypted store without its key.
        os.close(folder)
    except OSError as error:
        raise StoreKeyError(f"cannot make the key {path}: {error.strerror}") from None


def _read_key(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_mode & 0o007:
                raise StoreKeyError(f"the key {path} is open to every user; run `chmod o-rwx` on it")
            key = file.read(_MOST_KEY_BYTES + 1)
    except FileNotFoundError:
        raise StoreKeyError(
            f"the key {path} is missing; for a store not yet encrypted, `earwitness speakers encrypt` makes it"
        ) from None
    except OSError as error:
        raise StoreKeyError(f"cannot read the key {path}: {error.strerror}") from None
    bare = key.removeprefix(codecs.BOM_UTF8).strip()
    if len(key) > _MOST_KEY_BYTES or len(bare) < _LEAST_KEY_BYTES:
        raise StoreKeyError(f"{path} is not a key; a key is a file of 32 to {_MOST_KEY_BYTES} random bytes")
    return bare


class Vault:
    """Without a key it leaves everything as it is."""

    def __init__(self, key_file: Path | None = None) -> None:
        self.key_file = key_file
        if key_file:
            try:
                from cryptography.exceptions import InvalidTag
                from cryptography.hazmat.primitives.ciphers.aead import AESGCM
            except ModuleNotFoundError:
                raise StoreError(
                    "a key needs cryptography; install earwitness with its extra [encryption] or [all]"
                ) from None
            self._cipher = AESGCM(hmac.digest(b"earwitness store", _read_key(key_file), "sha256"))
            self._mismatch = InvalidTag

    def seal(self, plain: bytes, place: Place) -> bytes:
        if not self.key_file:
            return plain
        nonce = secrets.token_bytes(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, plain, msgpack.packb(place))

    def open(self, sealed: bytes, place: Place) -> bytes:
        """Raises ValueError if the key, the place or any byte differs."""
        if not self.key_file:
            return sealed
        try:
            return self._cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], msgpack.packb(place))
        except self._mismatch:
            raise ValueError("wrong key, or damaged") from None
