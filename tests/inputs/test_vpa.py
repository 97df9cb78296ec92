import csv
import random
from contextlib import suppress

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import distance

from earwitness.errors import DataError
from earwitness.inputs import vpa

RATINGS = {"0123": {"lip rounding": 1, "nasal": 6}, "Smith, Zoë": {"lip rounding": 0, "nasal": 2}}


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "s.csv").write_text(text, encoding)
    return vpa.read_sheet(tmp_path / "s.csv")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        'speaker,lip rounding,nasal\n0123,1,6\n"Smith, Zoë",0,2',
        "Ratings, May\nListener:;AB\n\nSPEAKER;Lip_Rounding ; NASAL;Notes\n0123;1,0;6,0;a, b\n;;\nSmith, Zoë;0;2\nEnd.",
        "Setting\t0123\tSmith, Zoë\nLabial\nlip rounding\t1\t0\nnasal\t6\t2\nTotal\t7\t2",
        "speaker|0123|Smith, Zoë\nlip rounding|1|0\nnasal|6|2",
        "Case 7\n;0123;Smith, Zoë\nlip rounding;1;0\nnasal;6;2",
        ";;\n;Who;lip rounding;nasal\n;0123;1;6\n;Smith, Zoë;0;2",
        "id;nasal;lip rounding;name\n1;6;1;0123\n2;2;0;Smith, Zoë",
        "category;setting;0123;Smith, Zoë\nLabial;lip rounding;1;0\n;nasal;6;2",
    ],
)
def test_sheets_as_people_save_them(tmp_path, text, encoding):
    assert read(tmp_path, text, encoding) == RATINGS


def test_a_workbook_with_instructions_and_a_tab_for_each_speaker(tmp_path):
    book = openpyxl.Workbook()
    for row in (["How to rate"], [0, "neutral"], [6, "extreme"]):
        book.active.append(row)
    for name, ratings in zip((123, "Smith, Zoë"), RATINGS.values(), strict=True):
        tab = book.create_sheet()
        for row in (["Vocal profile"], [], ["Setting", name], *ratings.items()):
            tab.append(row)
        tab["B3"].number_format = "0000"
    book.save(path := tmp_path / "s.XLSX")
    assert vpa.read_sheet(path) == RATINGS
    tab["B5"] = 7
    book.save(path)
    with pytest.raises(DataError, match="tab 'Sheet2': row 5, column B: 'nasal' for 'Smith, Zoë' is '7'"):
        vpa.read_sheet(path)
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(DataError, match="damaged"):
        vpa.read_sheet(path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *(
            (f"Title\n\nspeaker,jaw,nasal\na,1,{value}", f"row 4, column C: 'nasal' for 'a' is '{value}'")
            for value in ("7", "-1", "2.5", "nan", "x", "=1+1")
        ),
        ("setting,a,b\njaw,1,\nnasal,1,1", "row 2, column C: 'jaw' for 'b' is blank"),
        ("setting,a\njaw,\nnasal,1", "row 2, column B: 'jaw' for 'a' is blank"),
        ("speaker,jaw,Jaw\na,1,1", "row 1, column C: 'jaw' is repeated"),
        ("speaker,jaw\na,1\na,2", "row 3, column A: 'a' is repeated"),
        ("speaker,jaw\na,1,2", "row 2, column C: this column has no name"),
        ("speaker,jaw,nasal\n,1,2", "row 2, column A: this row of ratings has no name"),
        ("jaw,nasal,lips\n1,2,3", "found no ratings"),
        (",x,y\np,1,2\nq,0,0", "begins with `speaker`"),
        ("", "found no ratings"),
    ],
)
def test_refusals_name_the_place(tmp_path, text, cause):
    with pytest.raises(DataError, match=cause.replace("+", r"\+")):
        read(tmp_path, text)


def test_sheets_must_have_the_same_settings(tmp_path):
    (tmp_path / "a.csv").write_text("speaker,jaw\na,1")
    (tmp_path / "b.csv").write_text("setting,b\njaw,1\nnasal,0")
    for names in ("ab", "ba"):
        with pytest.raises(DataError, match=r"b\.csv: row 3, column A: the setting 'nasal' is not in .*a\.csv"):
            vpa.read_sheet(*(tmp_path / f"{name}.csv" for name in names))
    with pytest.raises(DataError, match="'a' is rated in"):
        vpa.read_sheet(tmp_path / "a.csv", tmp_path / "a.csv")


def test_any_table_reads_back_either_way_round(tmp_path):
    rng = random.Random(0)
    for _ in range(100):
        names = rng.sample(
            ["1", "2", "007", "no", "+4412345", "=1+1", "<script>", 'a "b"', "c;d", "e,f"], rng.randint(1, 6)
        )
        labels = [f"s{number}" for number in range(rng.randint(1, 28))]
        ratings = {name: {label: rng.randint(0, 6) for label in labels} for name in names}
        rows = [["speaker", *labels], *([name, *each.values()] for name, each in ratings.items())]
        if rng.random() < 0.5:
            rows[0][0] = "setting"
            rows = zip(*rows, strict=True)
        with (tmp_path / "s.csv").open("w", newline="") as file:
            csv.writer(file, delimiter=rng.choice(",;\t|")).writerows(rows)
        assert vpa.read_sheet(tmp_path / "s.csv") == ratings


def test_any_text_gives_ratings_on_the_scale_or_a_refusal(tmp_path):
    @settings(derandomize=True, deadline=None, database=None, max_examples=200)
    @given(st.lists(st.lists(st.sampled_from(["speaker", "setting", "jaw", "a", "1", "9", "", '"', "notes", ";"]))))
    def check(rows):
        with suppress(DataError):
            ratings = read(tmp_path, "\n".join(map(",".join, rows)))
            assert all(each and set(each.values()) == {1} for each in ratings.values())

    check()


@pytest.mark.parametrize(
    ("other", "match"), [((1, 2, 3), "exact"), ((1, 2, 5), "close"), ((0, 3, 3), "close"), ((0, 3, 4), "none")]
)
def test_distance_and_match(other, match):
    found = vpa.compare({"a": 1, "b": 2, "c": 3}, dict(zip("cba", other[::-1], strict=True)))
    assert found.distance == pytest.approx(distance.euclidean((1, 2, 3), other))
    assert (found.steps, found.match) == (distance.cityblock((1, 2, 3), other), match)
