import subprocess
import sys
from pathlib import Path


def test_a_killed_writer_loses_and_tears_nothing(location, tmp_path):
    postgres = ["--postgres", location.reveal()] if hasattr(location, "reveal") else []
    command = [sys.executable, "-m", "benchmarks", "--only", "kills", "--kills", "5", "--out", tmp_path, *postgres]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)
    *_, row = (line for line in (tmp_path / "kills.md").read_text().splitlines() if line.startswith("|"))
    database, _, acknowledged, lost_or_torn = row.strip("| ").split(" | ")
    assert (database, int(acknowledged) >= 5, lost_or_torn) == ("PostgreSQL" if postgres else "SQLite", True, "0")
