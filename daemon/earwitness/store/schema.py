"""The store's tables. Raise FORMAT, and add a migration, whenever they change.

Whatever is personal lies in a column called `content`: msgpack, encrypted if the store has a key.
"""

import sqlalchemy as sql
from sqlalchemy import BigInteger, Boolean, Column, Float, ForeignKey, Integer, LargeBinary, Table, Text

FORMAT = 1
SQLITE_PAGE_BYTES = 1024

metadata = sql.MetaData()


class _Erasable(sql.TypeDecorator[bytes]):
    """Bytes of which SQLite keeps no stray copy.

    Rebalancing a tree leaves old copies of rows in its pages, and `secure_delete` never finds those. After a page of
    padding, the bytes lie wholly in overflow pages, which are never moved and are zeroed when freed.
    """

    impl = LargeBinary
    cache_ok = True

    def process_bind_param(self, value: bytes | None, dialect: sql.Dialect) -> bytes | None:
        return bytes(SQLITE_PAGE_BYTES) + value if value and dialect.name == "sqlite" else value

    def process_result_value(self, value: bytes | None, dialect: sql.Dialect) -> bytes | None:
        return value[SQLITE_PAGE_BYTES:] if value and dialect.name == "sqlite" else value


def _content() -> Column[bytes]:
    return Column("content", _Erasable, nullable=False)


def _speaker(index: bool = False) -> Column[str]:
    return Column("speaker", Text, ForeignKey("speakers.id", ondelete="CASCADE"), primary_key=True, index=index)


about = Table(
    "earwitness",
    metadata,
    Column("format", Integer, nullable=False),
    Column("generation", BigInteger, nullable=False),  # New at each change. Random, so a restored backup differs too.
    Column("is_encrypted", Boolean, nullable=False),
    _content(),  # The secret behind the digests.
)

speakers = Table(
    "speakers",
    metadata,
    Column("id", Text, primary_key=True),
    Column("expires", Float, index=True),  # Unix time.
    _content(),  # A Speaker.
)

# Its rows are all of one size, so SQLite fills gaps in place and leaves no stray copies.
name_index = Table(
    "speaker_names",
    metadata,
    Column("digest", LargeBinary, primary_key=True),  # Names that differ only in case share one.
    _speaker(index=True),
    sqlite_with_rowid=False,
)

clips = Table(
    "clips",
    metadata,
    _speaker(),
    Column("position", Integer, primary_key=True),
    _content(),  # The rate, and little-endian int16.
)

voiceprints = Table(
    "voiceprints",
    metadata,
    _speaker(),
    Column("part", Text, primary_key=True),
    Column("stamp", Text, primary_key=True),  # The id of the model that made it.
    Column("made", Float, nullable=False),
    _content(),  # Arrays.
)

vectors = Table(
    "vectors",
    metadata,
    Column("speaker", Text, primary_key=True),
    Column("part", Text, primary_key=True),
    Column("stamp", Text, primary_key=True),
    _content(),  # The name and little-endian float32, so that a search reads nothing else.
    sql.ForeignKeyConstraint(["speaker", "part", "stamp"], list(voiceprints.primary_key), ondelete="CASCADE"),
)

sheets = Table("vpa_sheets", metadata, _speaker(), _content())

lists = Table(
    "watchlists",
    metadata,
    Column("digest", LargeBinary, primary_key=True),
    Column("revision", Text, nullable=False),  # New whenever its members or their voiceprints change.
    _content(),  # The name.
)

members = Table(
    "watchlist_members",
    metadata,
    Column("watchlist", LargeBinary, ForeignKey(lists.c.digest, ondelete="CASCADE"), primary_key=True),
    _speaker(index=True),
)

opt_outs = Table(
    "opt_outs",
    metadata,
    Column("digest", LargeBinary, primary_key=True),
    _content(),  # The name's fingerprint, which means the same in any store.
)

audit = Table(
    "audit_log",
    metadata,
    Column("number", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("time", Float, nullable=False),
    Column("action", Text, nullable=False),
    Column("speaker_id", Text, index=True),  # Leads to a name only while the speaker is enrolled.
    Column("actor", Text, nullable=False),
)

WITH_CONTENT = [table for table in metadata.sorted_tables if "content" in table.c]
