import json
import stat

import pytest

from earwitness.errors import DataError
from support.brokers import eventually
from support.outlets import configured, decision, end, heartbeat, running


def test_lines_are_private_follow_rotation_and_are_all_written_at_the_end(tmp_path):
    path, published = tmp_path / "events.jsonl", [decision(), end()]
    with running(configured(type="jsonl", path=path)) as (publish, outlet):
        publish(published[0], heartbeat())
        eventually(lambda: outlet.sent_count)
        rotated = path.rename(tmp_path / "events.1")
        publish(published[1])
    assert [json.loads(file.read_bytes()) for file in (rotated, path)] == [event.to_wire() for event in published]
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_line_that_was_cut_short_spoils_no_other(tmp_path):
    (path := tmp_path / "events.jsonl").write_text('{"type":"sco')
    with running(configured(type="jsonl", path=path)) as (publish, _):
        publish(end())
    assert json.loads(path.read_text().splitlines()[1])["type"] == "end"


def test_chosen_events_go_to_standard_output(capfd):
    with running(configured(type="jsonl", events=["end"])) as (publish, _):
        publish(decision(), end())
    assert json.loads(capfd.readouterr().out)["type"] == "end"


def test_a_missing_folder_is_refused_at_the_start(tmp_path):
    with pytest.raises(DataError, match="no folder"):
        configured(type="jsonl", path=tmp_path / "missing" / "events.jsonl")
