import math
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from earwitness.errors import DataError, EnrolmentError, UnknownSpeakerError
from earwitness.store import audit
from earwitness.store.records import Terms
from support.stores import STAMPS, advance_clock, clip_of, contents, parts_of, save


def stale(store, stamps):
    return [speaker.name for speaker in store.stale_speakers(stamps)]


def actions(store, **options):
    return [(entry.action, entry.name) for entry in store.audit_log(**options)]


def test_a_speaker_comes_back_as_saved_under_any_name(store):
    names = ["Zoë", "zoë", "'; DROP TABLE speakers; --", "../100% :a", "李"]
    saved = [save(store, name) for name in names]
    assert store.speakers() == sorted(saved, key=lambda speaker: speaker.name)
    for speaker in saved:
        clip = clip_of(speaker.name)
        assert store.audio(speaker.name)[1][0].samples.tolist() == clip.samples.tolist()
        assert store.voiceprint(speaker.name, STAMPS)[1]["voice"]["rest"].tolist() == list(
            parts_of(clip)["voice"]["rest"]
        )
    assert store.speaker(" Zoe\u0308") == saved[0]
    with pytest.raises(UnknownSpeakerError, match="did you mean '李'"):
        store.speaker("李a")


def test_of_writers_who_saw_the_same_speaker_only_one_succeeds(opened, location):
    def enrol(number):
        clip = clip_of(str(number))
        try:
            return opened(location).save("ann", [clip], number, parts_of(clip), STAMPS, replaces=None)
        except EnrolmentError:
            return None

    with ThreadPoolExecutor(4) as pool:  # They also race to create the store.
        (winner,) = filter(None, pool.map(enrol, range(4)))
    assert opened(location).speakers() == [winner]


def test_a_change_to_several_speakers_is_all_or_nothing(store):
    save(store, "ann"), save(store, "bob")
    store.add_to_watchlist("staff", ["ann"])
    before = contents(store), store.audit_log(), store.generation()
    for change in (
        lambda: store.remove("ann", "cy"),
        lambda: store.set_vpa({"ann": {"nasal": 2}, "cy": {"nasal": 1}}),
        lambda: store.set_terms(["ann", "cy"], Terms("yes")),
        lambda: store.drop_audio(["ann", "cy"]),
        lambda: store.add_to_watchlist("staff", ["bob", "cy"]),
        lambda: store.remove_from_watchlist("staff", ["ann", "bob"]),
        lambda: store.opt_out("ann", ""),
    ):
        with pytest.raises((UnknownSpeakerError, DataError)):
            change()
    assert (contents(store), store.audit_log(), store.generation()) == before


def test_enrolling_again_keeps_what_is_not_the_voice(store):
    first = save(store, "ann", consent="form 12", expires=time.time() + 1000)
    store.set_vpa({"ann": {"nasal": 2, "creaky": 0}})
    store.add_to_watchlist("staff", ["ann"])
    second = save(store, "ann", seed="other")
    assert (second.id, second.created, second.consent, second.expires) == (
        first.id,
        first.created,
        "form 12",
        first.expires,
    )
    assert (list(store.vpa("ann").items()), store.watchlists()) == ([("nasal", 2), ("creaky", 0)], {"staff": ["ann"]})
    store.set_terms(["ann"], Terms("", math.inf))
    assert (store.speaker("ann").consent, store.speaker("ann").expires) == (None, None)
    store.remove("ann")
    save(store, "ann")
    assert (store.vpa("ann"), store.watchlists()) == (None, {})


def test_only_current_parts_are_returned_and_one_earlier_model_is_kept(store):
    speaker = save(store, "ann")
    for stamp in ("newer", "newest"):
        stamps = {"quality": "old", "voice": stamp}
        assert (stale(store, stamps), list(store.voiceprint("ann", stamps)[1])) == (["ann"], ["quality"])
        assert store.vectors("voice", stamp) == {}
        store.save_voiceprint(speaker, parts_of(clip_of("ann"), stamp), stamps)
        assert (stale(store, stamps), list(store.vectors("voice", stamp))) == ([], ["ann"])
    assert set(store.dossier("ann").parts) == {("quality", "old"), ("voice", "newer"), ("voice", "newest")}
    save(store, "ann", seed="other")
    store.save_voiceprint(speaker, parts_of(clip_of("ann")), stamps)  # From audio that has since been replaced.
    assert stale(store, stamps) == ["ann"]


def test_watchlists(store):
    for name in ("ann", "bob", "cy"):
        save(store, name)
    store.add_to_watchlist("café", ["bob", "ann", "ann"])
    store.add_to_watchlist("cafe\u0301", ["ann", "cy"])
    store.add_to_watchlist("one", ["bob"])
    store.remove_from_watchlist("café", ["cy"])
    assert store.watchlists() == {"café": ["ann", "bob"], "one": ["bob"]}
    assert (store.dossier("ann").watchlists, list(store.vectors("voice", "old", "one"))) == (["café"], ["bob"])
    store.remove("bob")
    store.remove_from_watchlist("café")
    assert store.watchlist_revisions(["one", "café"]) == {"one": None, "café": None}
    with pytest.raises(DataError, match="no watchlist"):
        store.remove_from_watchlist("one")


def test_an_opt_out_removes_and_blocks_the_name_in_any_case(store):
    save(store, "Ann"), save(store, "bob")
    assert [speaker.name for speaker in store.opt_out("ANN", "cy")] == ["Ann"]
    for name in ("Ann", "ann", "cy"):
        with pytest.raises(EnrolmentError, match="opted out"):
            save(store, name)
    store.opt_in("ann")
    save(store, "Ann")
    with pytest.raises(DataError, match="has not opted out"):
        store.opt_in("bob")
    assert (list(contents(store)), len(store.opt_outs())) == (["Ann", "bob"], 1)


def test_an_expired_speaker_is_invisible_at_once_and_then_deleted(opened, location, monkeypatch):
    store = opened(location, keep_days=1)
    ann = save(store, "ann")
    save(store, "bob", expires=math.inf)
    store.add_to_watchlist("staff", ["ann", "bob"])
    advance_clock(monkeypatch, 86401)
    assert (store.find("ann"), store.voiceprint("ann", STAMPS), store.watchlists()) == (None, None, {"staff": ["bob"]})
    assert list(store.vectors("voice", "old")) == stale(store, {"voice": "new"}) == ["bob"]
    assert actions(opened(location), speaker_id=ann.id)[-1] == ("expired", None)
    advance_clock(monkeypatch, -86401)
    assert store.find("ann") is None


def test_audio_may_be_dropped_or_never_kept(opened, location):
    store = opened(location)
    save(store, "ann"), save(opened(location, keep_audio=False), "bob"), save(store, "cy")
    store.drop_audio(["ann"])
    assert [(each.has_audio, len(store.audio(each.name)[1])) for each in store.speakers()] == [(0, 0), (0, 0), (1, 1)]
    assert stale(store, STAMPS) == []


def test_the_audit_log_names_only_those_who_are_still_enrolled(store, monkeypatch):
    monkeypatch.delenv("SUDO_UID", raising=False)
    save(store, "ann"), save(store, "bob"), save(store, "bob")
    store.set_terms(["bob"], Terms("by phone"))
    (ann,) = store.remove("ann")
    assert actions(store) == [
        ("enrolled", None),
        ("enrolled", "bob"),
        ("enrolled_again", "bob"),
        ("consent_set", "bob"),
        ("removed", None),
    ]
    assert actions(store, speaker_id=ann.id) == [("enrolled", None), ("removed", None)]
    assert store.audit_log(last=1)[0].actor.startswith(f"{os.getuid()}@")
    monkeypatch.setattr(audit, "ENTRIES_KEPT", 2)
    store.add_to_watchlist("staff", ["bob"])
    assert actions(store) == [("removed", None), ("listed", "bob")]
