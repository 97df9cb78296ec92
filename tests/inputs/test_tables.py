import unicodedata

import pytest

from earwitness.errors import DataError
from earwitness.lab.scoring import read_list

CLEAN = "speaker\tpath\tlabel\n0123\taudio/é b.wav\ttarget\nno\taudio/a.wav\tnontarget\n+44\taudio/a.wav\ttarget\n"


@pytest.fixture
def read(tmp_path):
    (tmp_path / "audio").mkdir()
    for name in ("a.wav", "é b.wav"):
        (tmp_path / "audio" / name).touch()

    def read(content):
        (tmp_path / "list").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_list(tmp_path / "list")

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\t", " ; "),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("speaker\tpath", " Speaker\tPATH "),
        CLEAN.replace("\n", "\t\t\n\n"),
        CLEAN.replace("\nno", "\nspeaker\tpath\tlabel\nno"),
        '"' + CLEAN.strip().replace("\t", '","').replace("\n", '"\n"') + '"',
        unicodedata.normalize("NFD", CLEAN),
        f"My trials\n\n```\n{CLEAN}```\n",
    ],
)
def test_a_list_reads_the_same_however_it_was_saved(read, content):
    assert [(row.speaker, row.file.name, row.label) for row in read(content)] == [
        ("0123", "é b.wav", "target"),
        ("no", "a.wav", "nontarget"),
        ("+44", "a.wav", "target"),
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.encode("cp1252"), "line 2 is not UTF-8"),
        (b"PK\x03\x04\xff", "save it as CSV"),
        (CLEAN.replace("\ttarget\nno", '\t"target\nno'), "line 2 opens a quotation mark"),
        (CLEAN.replace("audio/a.wav\tnon", "\tnon"), "line 3 has no path"),
        (CLEAN.replace("nontarget", "non\ttarget"), "line 3 has more cells"),
        (CLEAN.replace("label", "path"), "'path' is repeated"),
        (CLEAN.replace("label", "channel"), "must be a number from 1"),
        (CLEAN.replace("a.wav", "c.wav"), "no file 'audio/c.wav'"),
        (CLEAN.partition("\n")[2], "expected a header"),
        (CLEAN.partition("\n")[0], "no rows"),
    ],
)
def test_an_unclear_list_is_refused_with_the_cause(read, content, cause):
    with pytest.raises(DataError, match=cause):
        read(content)


def test_a_row_may_choose_a_channel(read):
    rows = "".join(f"x,audio/a.wav,{channel}\n" for channel in ("", "1", "2.0", "B"))
    assert [row.channel for row in read(f"speaker,path,channel\n{rows}")] == [None, 1, 2, 2]
