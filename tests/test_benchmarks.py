import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.networks import tiny_network

ROOT = Path(__file__).parents[1]


@pytest.fixture
def module(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    return lambda name: importlib.import_module(f"benchmarks.{name}")


def rows_of(file):
    header, _, *rows = (line[2:-2].split(" | ") for line in file.read_text().splitlines() if line.startswith("|"))
    return [dict(zip(header, row, strict=True)) for row in rows]


def test_every_part_can_be_imported(module):
    for name in module("parts").PARTS.values():
        assert callable(module(name).measure)


def test_a_quick_run_reaches_every_source_and_outlives_a_part_that_fails(module, corpus, tmp_path):
    (peer := tmp_path / "peer.onnx").write_bytes(tiny_network())
    options = ["--quick", "--peer", peer, "--out", tmp_path, "--only", "non-speech", "stream", "sources"]
    result = subprocess.run(
        [sys.executable, "-m", "benchmarks", corpus / "dev", *options], cwd=ROOT, capture_output=True, text=True
    )
    assert "error: this part needs --noise" in result.stderr
    assert (result.returncode, result.stderr.splitlines()[-1]) == (1, "These parts failed: non-speech"), result.stderr
    assert [row[""] for row in rows_of(tmp_path / "stream.md")] == ["Built-in, 8 kHz", "Built-in, 16 kHz"]
    rows = rows_of(tmp_path / "sources.md")
    assert tuple(row["Source"].strip("`") for row in rows) == module("sizes").SOURCES
    for row in rows:
        assert 0 < float(row["Audio scored"].rstrip("%")) <= 100, row
        assert not re.search("claims|warnings", row["Fell behind"]), row
        assert "Times the peer" in row


def test_the_parts_that_call_kernels_directly_still_fit_them(corpus, tmp_path):
    command = [sys.executable, "-m", "benchmarks", corpus / "dev", "--quick", "--out", tmp_path]
    subprocess.run([*command, "--only", "pitch", "kernels"], cwd=ROOT, check=True)
    assert float(rows_of(tmp_path / "pitch.md")[1]["Clean G.711 line"].rstrip("%")) > 90
    assert all(float(row["µs a block"]) > 0 for row in rows_of(tmp_path / "kernels.md"))


def test_only_marked_regions_with_a_saved_table_are_rewritten(module, tmp_path):
    tables, page = module("tables"), tmp_path / "page.txt"
    kept = "<!-- benchmark: unsaved -->\nold\n<!-- end -->\n"
    page.write_text(f"Before.\n<!-- benchmark: a-b -->\nold\n<!-- end -->\nBetween.\n{kept}")
    (tmp_path / "a-b.md").write_text(tables.Table("a-b", ["Calls", "Empty"], [[1, ""]], r"A \1 note.").markdown())
    for _ in range(2):
        assert tables.write_docs(tmp_path, [page]) == {"a-b": True, "unsaved": False}
        table = "| Calls |\n|---|\n| 1 |\n\nA \\1 note.\n"
        assert page.read_text() == f"Before.\n<!-- benchmark: a-b -->\n\n{table}\n<!-- end -->\nBetween.\n{kept}"
