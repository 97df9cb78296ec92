"""Taking over another store's speakers, opt-outs and audit log."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from earwitness.errors import EnrolmentError
from earwitness.store import audit, opt_outs, rows, watchlists
from earwitness.store.database import Transaction
from earwitness.store.records import AuditEntry, Dossier, Retention, new_id


@dataclass(frozen=True)
class Imported:
    imported: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # With the reason.
    removed: list[str] = field(default_factory=list)  # By the file's opt-outs.


def restore(
    transaction: Transaction,
    retention: Retention,
    dossiers: Iterable[Dossier],
    may_replace: bool,
    opted_out: Sequence[bytes],
    history: Sequence[AuditEntry],
) -> Imported:
    outcome = Imported(removed=[speaker.name for each in opted_out for speaker in rows.opt_out(transaction, each)])
    if outcome.removed and not may_replace:
        raise EnrolmentError(
            f"{outcome.removed[0]!r} is enrolled here but has opted out in the file; "
            "nothing was imported (--replace removes them)"
        )
    audit.merge(transaction, history)
    for dossier in dossiers:
        speaker = dossier.speaker
        if opt_outs.has(transaction, speaker.name):
            outcome.skipped[speaker.name] = "opted out"
        elif speaker.expires is not None and speaker.expires <= time.time():
            outcome.skipped[speaker.name] = "expired"
        else:
            _restore_one(transaction, retention, dossier, may_replace)
            outcome.imported.append(speaker.name)
    return outcome


def _restore_one(transaction: Transaction, retention: Retention, dossier: Dossier, may_replace: bool) -> None:
    speaker = dossier.speaker
    if (old := rows.find(transaction, speaker.name)) and not may_replace:
        raise EnrolmentError(f"{speaker.name!r} is already enrolled; nothing was imported (see --replace)")
    speaker = replace(
        speaker,
        id=old.id if old else new_id() if rows.names_by_id(transaction, [speaker.id]) else speaker.id,
        revision=new_id(),
        has_audio=retention.keeps_audio and bool(dossier.clips),
        expires=speaker.expires or retention.expiry(),
    )
    rows.write_speaker(transaction, speaker, dossier.clips, exists=old is not None)
    rows.insert_parts(transaction, [(speaker, *key, arrays) for key, arrays in dossier.parts.items()])
    rows.write_vpa(transaction, speaker, dossier.vpa)
    for watchlist in dossier.watchlists:
        watchlists.add_members(transaction, watchlist, [speaker.id])
    audit.log(transaction, "imported", [speaker.id])
