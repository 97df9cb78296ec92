"""The names that may not be enrolled. Only their fingerprints are kept."""

from earwitness.store.database import Transaction
from earwitness.store.records import fingerprint
from earwitness.store.schema import opt_outs


def has(transaction: Transaction, name: str) -> bool:
    return _is_listed(transaction, fingerprint(name))


def add(transaction: Transaction, name_fingerprint: bytes) -> bool:
    """Return whether it is new."""
    if is_new := not _is_listed(transaction, name_fingerprint):
        transaction.put(opt_outs, [{"digest": transaction.digest(name_fingerprint), "content": name_fingerprint}])
    return is_new


def lift(transaction: Transaction, name_fingerprint: bytes) -> bool:
    """Return whether it was there."""
    return bool(transaction.execute(opt_outs.delete().filter_by(digest=transaction.digest(name_fingerprint))).rowcount)


def fingerprints(transaction: Transaction) -> list[bytes]:
    return sorted(content for _, content in transaction.get(opt_outs))


def _is_listed(transaction: Transaction, name_fingerprint: bytes) -> bool:
    return bool(transaction.get(opt_outs, opt_outs.c.digest == transaction.digest(name_fingerprint)))
