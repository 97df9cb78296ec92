import json

import pytest
from typer.testing import CliRunner

from earwitness.cli.main import app
from earwitness.errors import EarwitnessError
from support.daemon import run
from support.speech import OWNER, OWNER_ENROL, STRANGER

TEXTGRID = '"ooTextFile" "TextGrid" 0 17 <exists> 1 "IntervalTier" "who" 0 17 3 0 6 "A" 6 8 "B" 8 17 "A"'


def output_of(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    return json.loads(result.stdout)


@pytest.fixture
def sheet(tmp_path):
    (tmp_path / "vpa.csv").write_text("speaker,jaw,nasal\nOWNER,1,2\n=1+1,1,4\n")
    return tmp_path / "vpa.csv"


def test_compare_writes_a_page_and_the_same_findings_as_json(tmp_path, sheet):
    (tmp_path / "q.TextGrid").write_text(TEXTGRID)
    spans = "--spans", "all", "--spans", f"{tmp_path}/q.TextGrid:who:A"
    result = run("compare", OWNER_ENROL, OWNER, *spans, "--vpa", sheet, "-o", tmp_path / "r.html", "--json")
    report, page = json.loads(result.stdout), (tmp_path / "r.html").read_text()
    assert (report["known"]["spans"], report["questioned"]["spans"][0]) == ([], [0, 6])
    assert (report["vpa"]["questioned_speaker"], report["vpa"]["match"]) == ("=1+1", "close")
    assert [file["role"] for file in report["other_files"]] == ["TextGrid", "VPA sheet"]
    assert all(file["sha256"] in page for file in report["other_files"])
    assert f"{report['log10_lr']:+.2f}" in page


def test_compare_never_overwrites_an_input(sheet):
    with pytest.raises(EarwitnessError, match="one of the inputs"):
        output_of("compare", OWNER_ENROL, OWNER, "--vpa", sheet, "-o", sheet)


def test_ratings_go_onto_speakers_all_or_none(verifier, sheet):
    with pytest.raises(EarwitnessError, match=r"'=1\+1'"):
        output_of("vpa", "import", sheet)
    with pytest.raises(EarwitnessError, match="'owner' has no vocal profile"):
        output_of("vpa", "show", "owner")
    verifier.enrol("=1+1", [STRANGER])
    assert output_of("vpa", "import", sheet)["imported"] == ["owner", "=1+1"]
    assert output_of("vpa", "show", "owner")["ratings"] == {"jaw": 1, "nasal": 2}
    pair = {"speakers": ["owner", "=1+1"], "distance": 2, "steps": 2, "match": "close"}
    assert output_of("vpa", "compare", "owner") == output_of("vpa", "compare", "owner", "=1+1") == [pair]
    report = output_of("compare", OWNER_ENROL, OWNER, "--vpa", "enrolled:owner", "--vpa", f"{sheet}:=1+1")
    assert report["vpa"]["ratings"] == {"jaw": [1, 1], "nasal": [2, 4]}
    verifier.store.set_vpa({"owner": {"jaw": 1}})
    with pytest.raises(EarwitnessError, match="'nasal' is not in the stored profile of 'owner'"):
        output_of("vpa", "compare")


def test_a_larger_sheet_is_ranked_and_must_say_who_is_who(sheet):
    sheet.write_text(f"speaker,jaw\nQuestioned,6\nx,1\n{OWNER_ENROL.stem},1\n")
    assert [pair["distance"] for pair in output_of("vpa", "compare", "--sheet", sheet)] == [0, 5, 5]
    assert output_of("compare", OWNER_ENROL, OWNER, "--vpa", sheet)["vpa"]["ratings"] == {"jaw": [1, 6]}
    with pytest.raises(EarwitnessError, match="cannot tell which speaker is the known one"):
        output_of("compare", STRANGER, OWNER, "--vpa", sheet)
