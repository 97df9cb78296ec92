from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from parselmouth.praat import call

from earwitness.errors import DataError
from earwitness.inputs.spans import parse_spans

AWKWARD = 'say "3"\nitem [2]: xmin = 7 ! "IntervalTier"'


@pytest.fixture(scope="module")
def textgrid():
    """Made by Praat itself, which writes the first boundary with an exponent."""
    grid = call("Create TextGrid", 0, 10, "bell talker a:b empty", "bell")
    call(grid, "Insert point", 1, 2.5, "ding")
    for time_s in (6.25e-5, 2, 3.5, 5, 8):
        call(grid, "Insert boundary", 2, time_s)
    for interval, label in ((2, "Zoë"), (3, " "), (4, AWKWARD), (5, "B: 2"), (6, "Zoë")):
        call(grid, "Set interval text", 2, interval, label)
    call(grid, "Set interval text", 3, 1, "x")
    return grid


def saved(textgrid, path, form="text file", encoding="utf-8", newline="\n"):
    call(textgrid, f"Save as {form}", str(path))
    data = path.read_bytes()
    path.write_text(data.decode("utf-16" if data[0] > 0xF0 else "utf-8").rstrip(), encoding, newline=newline)
    return path


def test_ranges():
    assert parse_spans("0-12.5, 1:30 - 2:00,1:00:00\N{EN DASH}1:00:00.5") == [(0, 12.5), (90, 120), (3600, 3600.5)]


@pytest.mark.parametrize("text", ["", "5", "1-2-3", "nan-4", "0-inf", "1,5-2,5", "4-4", "2:00-1:00"])
def test_bad_ranges_are_refused(text):
    with pytest.raises(DataError, match="span"):
        parse_spans(text)


@pytest.mark.parametrize("form", ["text file", "short text file"])
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_textgrids_as_praat_saves_them(textgrid, tmp_path, form, encoding, newline):
    path = saved(textgrid, tmp_path / "call 12:30.textgrid", form, encoding, newline)
    assert parse_spans(f"{path}:talker") == [(6.25e-5, 2), (3.5, 5), (5, 8), (8, 10)]
    assert parse_spans(f"{path}:talker:Zoe\N{COMBINING DIAERESIS}") == [(6.25e-5, 2), (8, 10)]
    assert parse_spans(f"{path}:talker:B: 2") == [(5, 8)]
    assert parse_spans(f"{path}:a:b") == parse_spans(f"{path}:a:b:x") == [(0, 10)]


@pytest.mark.parametrize(
    ("choice", "cause"),
    [
        ("", "add :TIER.*'talker', 'a:b', 'empty'"),
        (":bell", "no interval tier is called 'bell'"),
        (":talker:C", "labelled 'C'; its labels are 'Zoë'"),
        (":empty", "no interval of the tier 'empty' is labelled"),
    ],
)
def test_a_choice_of_nothing_never_means_everything(textgrid, tmp_path, choice, cause):
    with pytest.raises(DataError, match=cause):
        parse_spans(f"{saved(textgrid, tmp_path / 'a.TextGrid')}{choice}")


def test_a_textgrid_cut_short_is_refused(textgrid, tmp_path):
    path = saved(textgrid, tmp_path / "a.TextGrid", "short text file")
    text = path.read_text()
    for length in range(0, len(text), 7):
        path.write_text(text[:length])
        with pytest.raises(DataError, match="not a whole TextGrid"):
            parse_spans(f"{path}:talker")


def test_damage_gives_spans_or_a_refusal(textgrid, tmp_path):
    path = saved(textgrid, tmp_path / "a.TextGrid", "short text file")
    text = path.read_text()

    @settings(derandomize=True, deadline=None, database=None)
    @given(st.integers(0, len(text)), st.integers(0, 20), st.text('"!\n 019e.-', max_size=12))
    def check(at, cut, inserted):
        path.write_text(text[:at] + inserted + text[at + cut :])
        with suppress(DataError):
            assert parse_spans(f"{path}:talker")

    check()
