"""Export files: a ZIP with `speakers.json`, each clip as WAV, and the voiceprints.

With a key, every member but `header.json` is encrypted.
"""

import io
import logging
import secrets
import wave
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import msgpack
import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from earwitness.errors import StoreError, UnknownSpeakerError
from earwitness.outputs import check_writable, replacing
from earwitness.store.records import (
    LAST_TIME,
    Action,
    AuditEntry,
    Clip,
    Dossier,
    Speaker,
    Terms,
    clean_name,
    describe_arrays,
    make_arrays,
)
from earwitness.store.restore import Imported
from earwitness.store.speakers import Store
from earwitness.store.vault import StoreKeyError, Vault

FORMAT = 1
_HEADER, _INDEX = "header.json", "speakers.json"
_LARGEST_MEMBER_BYTES = 256 << 20

log = logging.getLogger(__name__)

_Time = Annotated[float, Field(gt=0, lt=LAST_TIME)]
_Id = Annotated[str, Field(pattern="^[0-9a-f]{16}$")]


class _Version(BaseModel):
    format: int


class _Header(_Version):
    id: str  # Binds the encrypted members to this file.
    is_encrypted: bool


class _Entry(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    name: str
    id: _Id
    speech_s: float
    created: _Time
    updated: _Time
    consent: str | None
    expires: _Time | None
    watchlists: list[str]
    vpa: dict[str, int] | None
    clips: list[str]
    voiceprints: str


class _Logged(BaseModel):
    time: _Time
    action: Action
    speaker_id: _Id | None
    actor: str = Field(pattern="^[ -~]*$")


class _Index(BaseModel):
    speakers: list[_Entry] = []
    opt_outs: list[Annotated[str, Field(pattern="^[0-9a-f]{64}$")]] = []
    audit_log: list[_Logged] = []


class _Archive:
    def __init__(self, archive: zipfile.ZipFile, header: _Header, vault: Vault) -> None:
        self._archive, self._id, self._vault = archive, header.id, vault

    def write(self, member: str, data: bytes) -> str:
        self._archive.writestr(member, self._vault.seal(data, [self._id, member]))
        return member

    def read(self, member: str) -> bytes:
        sealed = _read(self._archive, member)
        try:
            return self._vault.open(sealed, [self._id, member])
        except ValueError:
            raise StoreKeyError(f"{self._vault.key_file} is not the key of {self._archive.filename}") from None


def export_speakers(store: Store, path: Path, names: Sequence[str] = (), vault: Vault | None = None) -> list[str]:
    """Write the named speakers, or the whole store, to a private file. It has the store's key unless given another."""
    vault = vault or store.vault
    inputs = (store.location, store.vault.key_file, vault.key_file)
    check_writable(path, [each for each in inputs if isinstance(each, Path)])
    header = _Header(format=FORMAT, id=secrets.token_hex(8), is_encrypted=bool(vault.key_file))
    index, exported = _Index(), []
    with replacing(path, private=True) as file, zipfile.ZipFile(file, "w") as zipped:
        zipped.writestr(_HEADER, header.model_dump_json())
        archive = _Archive(zipped, header, vault)
        for number, dossier in enumerate(_dossiers(store, names)):
            index.speakers.append(_write_dossier(archive, str(number), dossier))
            exported.append(dossier.speaker)
        if not names:
            index.opt_outs = [fingerprint.hex() for fingerprint in store.opt_outs()]
            index.audit_log = [_Logged(**vars(entry)) for entry in store.audit_log()]
        archive.write(_INDEX, index.model_dump_json().encode())
    try:
        store.log_export(exported)
    except StoreError as error:  # An export is how data is rescued from a full disk.
        log.warning("the export is not in the audit log: %s", error)
    return [speaker.name for speaker in exported]


def _dossiers(store: Store, names: Sequence[str]) -> Iterator[Dossier]:
    """A transaction each, so that a long export holds up no writer."""
    for name in dict.fromkeys(map(clean_name, names)) or [speaker.name for speaker in store.speakers()]:
        try:
            yield store.dossier(name)
        except UnknownSpeakerError:
            if names:
                raise


def _write_dossier(archive: _Archive, folder: str, dossier: Dossier) -> _Entry:
    parts = [(part, stamp, describe_arrays(arrays)) for (part, stamp), arrays in dossier.parts.items()]
    return _Entry(
        **vars(dossier.speaker),
        watchlists=dossier.watchlists,
        vpa=dossier.vpa,
        clips=[archive.write(f"{folder}/{position}.wav", _wav(clip)) for position, clip in enumerate(dossier.clips)],
        voiceprints=archive.write(f"{folder}/voiceprints.msgpack", msgpack.packb(parts)),
    )


def import_speakers(store: Store, path: Path, replace: bool = False, vault: Vault | None = None) -> Imported:
    """All of the file or, after any error, none. An encrypted one is opened with `vault`, or else the store's key."""
    vault = vault or store.vault
    try:
        with zipfile.ZipFile(path) as zipped:
            text = _read(zipped, _HEADER)
            if (found := _Version.model_validate_json(text).format) > FORMAT:
                raise StoreError(f"{path} has format {found}, and this release reads {FORMAT}; upgrade earwitness")
            header = _Header.model_validate_json(text)
            if header.is_encrypted and not vault.key_file:
                raise StoreKeyError(f"{path} is encrypted; name its key file with --key")
            archive = _Archive(zipped, header, vault if header.is_encrypted else Vault())
            index = _Index.model_validate_json(archive.read(_INDEX))
            return store.restore(
                (_read_dossier(archive, entry) for entry in index.speakers),
                replace,
                list(map(bytes.fromhex, index.opt_outs)),
                [AuditEntry(**vars(entry)) for entry in index.audit_log],
            )
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise StoreError(f"{path}: {error.strerror}") from None
    except _DAMAGE:
        raise StoreError(f"{path}: not a file from `earwitness speakers export`, or a damaged one") from None


_DAMAGE = (zipfile.BadZipFile, zlib.error, wave.Error, EOFError, KeyError, OSError, RuntimeError, TypeError, ValueError)


def _read(archive: zipfile.ZipFile, member: str) -> bytes:
    if archive.getinfo(member).file_size > _LARGEST_MEMBER_BYTES:
        raise StoreError(f"{archive.filename}: {member} is over {_LARGEST_MEMBER_BYTES >> 20} MB")
    return archive.read(member)


def _read_dossier(archive: _Archive, entry: _Entry) -> Dossier:
    clips = [_clip(archive.read(member)) for member in entry.clips]
    parts = msgpack.unpackb(archive.read(entry.voiceprints))
    facts = entry.model_dump(include={"id", "speech_s", "created", "updated", "expires"})
    speaker = Speaker(clean_name(entry.name), revision="", has_audio=bool(clips), **facts)
    return Dossier(
        Terms(entry.consent).applied_to(speaker),
        clips,
        {(part, stamp): make_arrays(dict(arrays)) for part, stamp, arrays in parts},
        entry.watchlists,
        entry.vpa,
    )


def _wav(clip: Clip) -> bytes:
    data = io.BytesIO()
    with wave.open(data, "wb") as writer:
        writer.setparams((1, 2, clip.rate, 0, "NONE", ""))
        writer.writeframes(clip.samples.tobytes())
    return data.getvalue()


def _clip(data: bytes) -> Clip:
    with wave.open(io.BytesIO(data)) as reader:
        if reader.getparams()[:3] not in ((1, 2, 8000), (1, 2, 16000)):
            raise wave.Error
        return Clip(np.frombuffer(reader.readframes(reader.getnframes()), np.int16), reader.getframerate())
