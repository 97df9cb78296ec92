"""Finding, writing and deleting a speaker's own rows, within a transaction."""

import time
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches

import numpy as np
import sqlalchemy as sql

from earwitness.arrays import Arrays
from earwitness.errors import UnknownSpeakerError
from earwitness.store import audit, opt_outs, watchlists
from earwitness.store.database import Transaction, batches
from earwitness.store.records import Action, Clip, Speaker, clean_name, describe_arrays, fingerprint, make_arrays
from earwitness.store.schema import clips, name_index, sheets, speakers, vectors, voiceprints

_SUGGEST_AMONG = 2000


def expired_ids() -> "sql.Select[str]":
    return sql.select(speakers.c.id).where(speakers.c.expires <= time.time())


def read_speakers(transaction: Transaction, *conditions: sql.ColumnElement[bool]) -> list[Speaker]:
    """Nobody who has expired, even if they could not be deleted yet."""
    is_current = sql.or_(speakers.c.expires.is_(None), speakers.c.expires > time.time())
    return [Speaker(**content) for _, content in transaction.get(speakers, is_current, *conditions)]


def names_by_id(transaction: Transaction, ids: Iterable[str]) -> dict[str, str]:
    found = (read_speakers(transaction, speakers.c.id.in_(batch)) for batch in batches(list(set(ids))))
    return {speaker.id: speaker.name for batch in found for speaker in batch}


def _namesakes(transaction: Transaction, fingerprints: Sequence[bytes]) -> list[Speaker]:
    found = []
    for batch in batches(fingerprints):
        ids = sql.select(name_index.c.speaker).where(name_index.c.digest.in_(list(map(transaction.digest, batch))))
        found += read_speakers(transaction, speakers.c.id.in_(ids))
    return found


def find_all(transaction: Transaction, names: Iterable[str]) -> dict[str, Speaker]:
    wanted = set(map(clean_name, names))
    return {each.name: each for each in _namesakes(transaction, list(map(fingerprint, wanted))) if each.name in wanted}


def find(transaction: Transaction, name: str) -> Speaker | None:
    return find_all(transaction, [name]).get(clean_name(name))


def require_all(transaction: Transaction, names: Sequence[str]) -> list[Speaker]:
    """Each once, in the order given."""
    found, wanted = find_all(transaction, names), list(dict.fromkeys(map(clean_name, names)))
    for name in wanted:
        if name not in found:
            raise UnknownSpeakerError(
                f"unknown speaker {name!r}: nobody of that name is enrolled; {_hint(transaction, name)}"
            )
    return [found[name] for name in wanted]


def require(transaction: Transaction, name: str) -> Speaker:
    return require_all(transaction, [name])[0]


def _hint(transaction: Transaction, name: str) -> str:
    if opt_outs.has(transaction, name):
        return "they have opted out"
    some = read_speakers(transaction, speakers.c.id.in_(sql.select(speakers.c.id).limit(_SUGGEST_AMONG)))
    known = {speaker.name.lower(): speaker.name for speaker in some}
    near = get_close_matches(name.lower(), known, n=1)
    return f"did you mean {known[near[0]]!r}?" if near else "`earwitness enrol` adds a speaker"


def insert_speakers(transaction: Transaction, new: Sequence[Speaker]) -> None:
    transaction.put(speakers, ({"id": each.id, "expires": each.expires, "content": vars(each)} for each in new))
    index = [{"digest": transaction.digest(fingerprint(each.name)), "speaker": each.id} for each in new]
    transaction.execute(name_index.insert(), index)


def update_speaker(transaction: Transaction, speaker: Speaker) -> None:
    transaction.update(speakers, {"id": speaker.id, "expires": speaker.expires, "content": vars(speaker)})


def write_speaker(transaction: Transaction, speaker: Speaker, audio: Sequence[Clip], exists: bool) -> None:
    """Leaves them with no voiceprints."""
    if exists:
        update_speaker(transaction, speaker)
        for table in (clips, voiceprints):
            transaction.execute(table.delete().filter_by(speaker=speaker.id))
        watchlists.touch(transaction, [speaker.id])
    else:
        insert_speakers(transaction, [speaker])
    for position, clip in enumerate(audio if speaker.has_audio else ()):
        content = (int(clip.rate), clip.samples.astype("<i2").tobytes())
        transaction.put(clips, [{"speaker": speaker.id, "position": position, "content": content}])


def read_clips(transaction: Transaction, speaker: Speaker) -> list[Clip]:
    found = sorted(transaction.get(clips, clips.c.speaker == speaker.id))
    return [Clip(np.frombuffer(samples, "<i2"), rate) for _, _, (rate, samples) in found]


def insert_parts(transaction: Transaction, parts: Sequence[tuple[Speaker, str, str, Arrays]]) -> None:
    """Each is a speaker, a part's name, its stamp and its arrays."""
    whole, compact = [], []
    for speaker, part, stamp, arrays in parts:
        key = {"speaker": speaker.id, "part": part, "stamp": stamp}
        whole.append({**key, "made": time.time(), "content": describe_arrays(arrays)})
        if "vector" in arrays:
            compact.append({**key, "content": (speaker.name, arrays["vector"].astype("<f4").tobytes())})
    transaction.put(voiceprints, whole)
    transaction.put(vectors, compact)


def read_parts(transaction: Transaction, speaker: Speaker) -> dict[tuple[str, str], Arrays]:
    """By part and stamp."""
    found = transaction.get(voiceprints, voiceprints.c.speaker == speaker.id)
    return {(part, stamp): make_arrays(content) for _, part, stamp, content in found}


def write_vpa(transaction: Transaction, speaker: Speaker, ratings: Mapping[str, int] | None) -> None:
    transaction.execute(sheets.delete().filter_by(speaker=speaker.id))
    if ratings:
        content = {setting: int(rating) for setting, rating in ratings.items()}
        transaction.put(sheets, [{"speaker": speaker.id, "content": content}])


def read_vpa(transaction: Transaction, speaker: Speaker) -> dict[str, int] | None:
    return next((ratings for _, ratings in transaction.get(sheets, sheets.c.speaker == speaker.id)), None)


def delete(transaction: Transaction, ids: Sequence[str], why: Action) -> None:
    for batch in batches(ids):
        watchlists.touch(transaction, batch)
        transaction.execute(speakers.delete().where(speakers.c.id.in_(batch)))
        watchlists.drop_empty(transaction)
    audit.log(transaction, why, ids)


def opt_out(transaction: Transaction, name_fingerprint: bytes) -> list[Speaker]:
    """Block a name, and return who was removed by that."""
    removed = _namesakes(transaction, [name_fingerprint])
    delete(transaction, [speaker.id for speaker in removed], "opted_out")
    if opt_outs.add(transaction, name_fingerprint) and not removed:
        audit.log(transaction, "opted_out", [None])
    return removed
