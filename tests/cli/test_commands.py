import csv
import json

import pytest

from support.daemon import one_line_error, run
from support.speech import INTRUDER, OWNER, OWNER_ENROL, STRANGER, samples, silence, write_wav


def json_lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_enrol_then_verify_gives_each_exit_code(tmp_path):
    assert json.loads(run("enroll", "[red]a", OWNER_ENROL, "--json").stdout)["speech_s"] > 20
    accepted = run("verify", "[red]a", OWNER, "--json")
    assert (accepted.returncode, [json_lines(accepted)[at]["type"] for at in (0, -1)]) == (0, ["start", "end"])
    taken = run("verify", "[red]a", write_wav(tmp_path / "taken.wav", samples(OWNER), samples(STRANGER)))
    assert (taken.returncode, "voice changed" in taken.stdout, "accepted as [red]a" in taken.stdout) == (1, True, True)
    assert "after the voice changed at" in taken.stdout.splitlines()[-1]
    silent = run("verify", "[red]a", write_wav(tmp_path / "silent.wav", silence(3)))
    assert (silent.returncode, "No speech was heard" in silent.stdout) == (3, True)


def test_bad_input_gets_one_line(verifier, tmp_path):
    (tmp_path / "empty.wav").touch()
    (tmp_path / "text.wav").write_text("not audio")
    for name, cause in (("missing.wav", "No such file"), ("empty.wav", "empty"), ("text.wav", "not an audio file")):
        assert cause in one_line_error(run("verify", "owner", tmp_path / name))
    assert "did you mean 'owner'" in one_line_error(run("verify", "ownr", OWNER))
    assert "--mic" in one_line_error(run("enrol", "new"))


def test_a_recording_cut_short_is_used_with_a_warning(verifier, tmp_path):
    path = write_wav(tmp_path / "cut.wav", samples(OWNER), samples(OWNER))
    path.write_bytes(path.read_bytes()[: 16 * 16000])
    result = run("verify", "owner", path, "--json")
    assert (result.returncode, "cut short" in result.stderr) == (0, True)
    assert [event["code"] for event in json_lines(result) if event["type"] == "warning"] == ["truncated"]


def test_score_copies_paths_and_leaves_no_evidence_empty(tmp_path):
    write_wav(tmp_path / "a quiet one.wav", silence(2))
    (tmp_path / "e.tsv").write_text(f"speaker\tpath\n0123\t{OWNER_ENROL}\n")
    rows = f"My trials\n\nPath;Speaker\n{OWNER};0123\n\n{INTRUDER};0123\n./a quiet one.wav;0123\n"
    (tmp_path / "t.csv").write_text(rows, "utf-8-sig")
    arguments = "score", "--enrol", tmp_path / "e.tsv", "--trials", tmp_path / "t.csv", "-o", tmp_path / "s.tsv"
    assert run(*arguments).returncode == 0
    owner, intruder, quiet = csv.DictReader((tmp_path / "s.tsv").read_text().splitlines(), delimiter="\t")
    assert float(owner["llr"]) > 0 > float(intruder["llr"])
    assert all(float(owner[name]) > float(intruder[name]) for name in ("hmm", "mfcc", "paper_fusion"))
    assert [value for value in quiet.values() if value] == ["0123", "./a quiet one.wav"]
    (tmp_path / "t.csv").write_text(f"speaker,path\n123,{OWNER}\n")
    assert "'123'" in one_line_error(run(*arguments))


def test_analyse_keeps_the_files_own_times():
    frames = json_lines(run("analyse", OWNER, "--spans", "2-4", "--json"))
    assert [frame["t"] for frame in frames] == pytest.approx([2.005 + step / 100 for step in range(200)])
    vowels = [frame for frame in frames if frame["vowel"] and frame["f4_hz"] and frame["pitch_hz"]]
    assert len(vowels) > 30
    assert all(each["f1_hz"] < each["f2_hz"] < each["f3_hz"] < each["f4_hz"] for each in vowels)


def test_the_demo_catches_the_takeover_and_leaves_the_users_store_alone(private_home):
    events = json_lines(run("demo", "--speed", 20, "--json"))
    story = [event.get("state", "change") for event in events if event["type"] in ("decision", "change")]
    assert story == ["accepted", "change", "undecided", "rejected"]
    assert not list(private_home.rglob("*.db"))
