"""A process is killed at random moments while it writes, and the store is compared with what was acknowledged."""

import itertools
import os
import random
import signal
import sqlite3
import time
import traceback
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

from benchmarks.run import BenchmarkError, Run
from benchmarks.tables import Table
from earwitness.arrays import Arrays
from earwitness.config import DatabaseUrl
from earwitness.store.records import Clip, Dossier, Speaker, Terms, new_id
from earwitness.store.speakers import Store

NAMES = ["ann", "bob", "cy", "di"]
STAMPS = {"first": "model", "second": "model"}


def voice_of(step: int) -> tuple[list[Clip], dict[str, Arrays]]:
    """Up to 3 MB, so that some writes spill from SQLite's cache into the file before they commit."""
    clips = [Clip(np.full(250_000, step % 30_000, np.int16), 16000)] * (1 + step % 6)
    return clips, {part: {"vector": np.full(200, step, np.float32)} for part in STAMPS}


def changes_of(step: int) -> dict[str, int | None]:
    """Each name's new voice, or None to remove them. Several names at once are an import."""
    chance = random.Random(step)
    names = chance.sample(NAMES, chance.choice([1, 1, 1, 2]))
    return dict.fromkeys(names, None if chance.random() < 0.2 else step)


def write(store: Store, step: int) -> None:
    changes, (clips, parts) = changes_of(step), voice_of(step)
    if None in changes.values():
        store.remove(*filter(store.find, changes))
    elif len(changes) == 1:
        (name,) = changes
        store.save(name, clips, step, parts, STAMPS, store.find(name), Terms(str(step)))
    else:
        stamped = {(part, STAMPS[part]): arrays for part, arrays in parts.items()}
        speakers = [Speaker(name, new_id(), "", step, 1, 1, True, str(step)) for name in changes]
        store.restore([Dossier(speaker, clips, stamped, ["staff"], None) for speaker in speakers], replace=True)


def voices_in(store: Store) -> dict[str, int | str | None]:
    """The step that wrote each speaker, or "torn" unless all of their pieces come from that one."""
    found, vectors = dict.fromkeys(NAMES), store.vectors("first", "model")
    for speaker in store.speakers():
        dossier, step = store.dossier(speaker.name), int(speaker.consent)
        clips, parts = voice_of(step)
        stored = [
            *(clip.samples for clip in dossier.clips),
            *(arrays["vector"] for arrays in dossier.parts.values()),
            vectors.pop(speaker.name, None),
        ]
        wanted = [*(clip.samples for clip in clips), *[parts["first"]["vector"]] * (len(parts) + 1)]
        is_whole = len(stored) == len(wanted) and all(map(np.array_equal, stored, wanted))
        found[speaker.name] = step if is_whole else "torn"
    return found | dict.fromkeys(vectors, "torn")


def acknowledged_before_a_kill(location: Path | DatabaseUrl, first_step: int, chance: random.Random) -> int:
    """Let a child write without a pause, kill it at a random moment, and count the writes that it reported done."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            store = Store(location)
            for step in itertools.count(first_step):
                write(store, step)
                os.write(writer, b".")
        except BaseException:
            traceback.print_exc()
        os._exit(1)
    os.close(writer)
    with os.fdopen(reader, "rb") as reports:
        count = len(reports.read(1))
        time.sleep(chance.uniform(0, 0.15))
        os.kill(child, signal.SIGKILL)
        if os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) != -signal.SIGKILL:
            raise BenchmarkError("the writer failed by itself")
        return count + len(reports.read())


def kill_writers(location: Path | DatabaseUrl, kill_count: int) -> list[object]:
    chance, expected, step = random.Random(0), dict.fromkeys(NAMES), 0
    acknowledged_count = journal_count = damaged_count = 0
    for _ in range(kill_count):
        count = acknowledged_before_a_kill(location, step, chance)
        for done in range(step, step + count):
            expected |= changes_of(done)
        step, acknowledged_count = step + count, acknowledged_count + count
        journal_count += isinstance(location, Path) and Path(f"{location}-journal").exists()
        with closing(Store(location)) as store:
            found = voices_in(store)
        damaged_count += found not in (expected, expected | changes_of(step))
        expected, step = found, step + 1
    journals = f", of which {journal_count} left a journal to recover from" if journal_count else ""
    return [f"{kill_count}{journals}", acknowledged_count, damaged_count]


def measure(run: Run) -> Iterator[Table]:
    file = run.scratch / "killed.db"
    places = {"SQLite": file} | ({"PostgreSQL": DatabaseUrl(run.postgres)} if run.postgres else {})
    found = [[name, *kill_writers(location, run.sizes.kills)] for name, location in places.items()]
    with closing(sqlite3.connect(file)) as connection:
        if (verdict := connection.execute("PRAGMA integrity_check").fetchone()[0]) != "ok":
            raise BenchmarkError(f"SQLite finds its file damaged: {verdict}")
    yield Table("kills", ["Database", "Kills", "Writes acknowledged", "Lost or torn"], found)
