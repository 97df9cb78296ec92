from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

from earwitness.dsp import columns as col
from earwitness.errors import DataError
from earwitness.pipeline.front.frames import Frames
from earwitness.pipeline.scoring.scorer import Take, Training
from earwitness_plugins.scorers.ltfd import LtfdScorer
from earwitness_plugins.scorers.ltfd.mixture import Mixture
from support.voices import VOWELS_HZ


def talk(speaker, seed=0, wide=False, count=800):
    """Frames of a speaker who has their own vowel space. Some are not vowels, and some windows gave no result."""
    vowels_hz = np.array(list(VOWELS_HZ.values())) * np.random.default_rng(speaker).normal(1, 0.04, (10, 4))
    rng = np.random.default_rng([speaker, seed, 1])
    hz = vowels_hz[rng.integers(10, size=count), None] * rng.normal(1, 0.03, (count, 2, 4))
    hz[rng.random((count, 2)) < 0.05] = 0
    values = np.zeros((count, col.WIDTH), np.float32)
    frames = Frames(values)
    values[:, col.SPEECH], values[:, col.VOWEL], values[:, col.WIDE] = 1, rng.random(count) < 0.6, wide
    frames.formants_hz[:], frames.wide_formants_hz[:] = hz[..., :3], hz * wide
    return frames


def takes(speakers, bands=(False, True)):
    def stored(frames):
        return Frames(frames.values[:, : col.STATE_LOGLIK].astype(np.float16))

    return [
        Take(str(speaker), 1.0, str(seed), None, str(wide), stored(talk(speaker, seed + 10 * wide, wide)))
        for speaker in range(100, 100 + speakers)
        for seed in range(6)
        for wide in bands
    ]


@pytest.fixture(scope="module")
def background():
    return LtfdScorer.fit(Training(takes(80)))


@pytest.fixture(scope="module")
def scorer(background):
    return LtfdScorer(background)


def sums_of(tally, *parts):
    sums = np.zeros(tally.width)
    for part in parts:
        tally.add(part, sums)
    return sums


def scores(scorer, voiceprints, frames):
    tally, out = scorer.tally(voiceprints), np.empty((len(voiceprints), 2))
    tally.score(sums_of(tally, frames), out)
    return out


def all_trials(scorer, wide):
    voiceprints = [scorer.enrol(talk(speaker, 0, wide)) for speaker in range(8)]
    return np.array([scores(scorer, voiceprints, talk(speaker, 1, wide)) for speaker in range(8)])


def windows_of(frames):
    hz = frames.formants_hz[frames.vowel].reshape(-1, 3)
    return hz[hz[:, 0] > 0].astype(float)


def component_logliks(mixture, hz):
    return stats.norm.logpdf(hz[:, None], mixture.centres_hz, mixture.spreads_hz).sum(axis=2) + np.log(mixture.weights)


@pytest.mark.parametrize("wide", [False, True])
def test_new_speakers_are_told_apart_at_a_likelihood_ratio_of_one(scorer, wide):
    trials = all_trials(scorer, wide)
    assert (trials.argmax(axis=1) == np.arange(8)[:, None]).all()
    assert np.mean((trials[..., 0] > 0) == np.eye(8)) > 0.95
    assert trials[..., 0].diagonal().min() > 0


def test_six_speakers_are_enough_to_fit():
    trials = all_trials(LtfdScorer(LtfdScorer.fit(Training(takes(6)))), True)
    assert np.isfinite(trials).all()
    assert np.mean(trials[..., 0].argmax(axis=1) == np.arange(8)) > 0.7


def test_fitting_repeats_exactly_and_is_small(background):
    shares = []
    np.testing.assert_equal(LtfdScorer.fit(Training(takes(80), report=shares.append)), background)
    assert shares == sorted(shares)
    assert shares[-1] == 1
    assert sum(array.nbytes for array in background.values()) < 200_000


def test_a_telephone_corpus_gives_a_scorer_that_ignores_the_wide_band():
    scorer = LtfdScorer(LtfdScorer.fit(Training(takes(6, [False]))))
    np.testing.assert_array_equal(all_trials(scorer, True), all_trials(scorer, False))
    assert np.isfinite(all_trials(scorer, True)).all()


def test_a_corpus_without_vowels_is_refused():
    with pytest.raises(DataError, match="vowels"):
        LtfdScorer.fit(Training([replace(take, frames=take.frames[:5]) for take in takes(6)]))


def test_the_adapted_score_matches_the_textbook_with_the_background_alignment(scorer, background):
    mixture, known, heard = Mixture.from_arrays(background), talk(1), talk(1, 1)
    shares = special.softmax(component_logliks(mixture, windows_of(known)), axis=1)
    adapted_hz = (shares.T @ windows_of(known) + 20 * mixture.centres_hz) / (shares.sum(axis=0)[:, None] + 20)
    before, after = (
        component_logliks(m, windows_of(heard)) for m in (mixture, mixture._replace(centres_hz=adapted_hz))
    )
    expected = np.mean(np.sum(special.softmax(before, axis=1) * (after - before), axis=1))
    assert scores(scorer, [scorer.enrol(known)], heard)[0, 1] == pytest.approx(expected, rel=1e-3)


def test_the_likelihood_ratio_is_the_same_with_the_sides_swapped(scorer):
    short, long = talk(1, count=200), talk(2, count=1500)
    forward, backward = scores(scorer, [scorer.enrol(short)], long), scores(scorer, [scorer.enrol(long)], short)
    assert forward[0, 0] == pytest.approx(backward[0, 0], rel=1e-5)


def test_evidence_grows_with_speech(scorer):
    voiceprints = [scorer.enrol(talk(1)), scorer.enrol(talk(2))]
    little, much = (scores(scorer, voiceprints, talk(1, 1, count=count))[:, 0] for count in (60, 1000))
    assert much[0] > little[0] > little[1] > much[1]


def test_sums_add_and_subtract_whatever_the_blocks_and_voiceprints(scorer):
    frames, tally = talk(1, wide=True), scorer.tally([scorer.enrol(talk(2))])
    whole, first = sums_of(tally, frames), sums_of(tally, frames[:300])
    blocks = [frames[start:stop] for start, stop in ((0, 0), (0, 1), (1, 26), (26, 800))]
    np.testing.assert_allclose(sums_of(scorer.tally([]), *blocks), whole, atol=0.01)
    np.testing.assert_allclose(whole - first, sums_of(tally, frames[300:]), atol=0.01)
    np.testing.assert_array_equal(sums_of(tally, frames[frames.vowel]), whole)


@pytest.mark.parametrize("known_wide", [False, True])
@pytest.mark.parametrize("heard_wide", [False, True])
def test_f4_counts_only_when_both_sides_are_wideband(scorer, known_wide, heard_wide):
    voiceprints, heard = [scorer.enrol(talk(1, 0, known_wide))], talk(1, 1, heard_wide)
    before = scores(scorer, voiceprints, heard)
    heard.wide_formants_hz[..., 3] *= 1.1
    assert (scores(scorer, voiceprints, heard)[0, 0] < before[0, 0]) == (known_wide and heard_wide)


@pytest.mark.parametrize("count", [0, 10])
def test_too_little_speech_on_either_side_is_no_evidence(scorer, count):
    little = talk(1, wide=True, count=count)
    voiceprints = [scorer.enrol(little), scorer.enrol(talk(1, wide=True))]
    assert np.isnan(scores(scorer, voiceprints, little)).all()
    assert np.isnan(scores(scorer, voiceprints, talk(1, 1, True))).tolist() == [[True, True], [False, False]]
    assert np.isnan(list(scorer.distances(*voiceprints).values())).all()


def test_a_voiceprint_describes_the_vowels(scorer):
    voiceprint, hz = scorer.enrol(talk(1)), windows_of(talk(1))
    np.testing.assert_allclose(voiceprint["means_hz"], hz.mean(axis=0))
    assert np.isnan(voiceprint["wide_means_hz"]).all()
    mixture = Mixture.from_arrays(voiceprint)
    np.testing.assert_allclose(mixture.weights @ mixture.centres_hz, hz.mean(axis=0), rtol=0.005)
    second_moments = mixture.weights @ (mixture.centres_hz**2 + mixture.spreads_hz**2)
    np.testing.assert_allclose(second_moments, np.mean(hz**2, axis=0), rtol=0.01)


@pytest.mark.parametrize(("name", "formants"), [("ltfd_f1_f3", slice(3)), ("ltfd_f2", slice(1, 2))])
def test_divergence_matches_a_monte_carlo_estimate(scorer, name, formants):
    voiceprints, rng, expected = [scorer.enrol(talk(1)), scorer.enrol(talk(2))], np.random.default_rng(0), 0
    mixtures = [Mixture.from_arrays(voiceprint).of(formants) for voiceprint in voiceprints]
    for one, other in mixtures, mixtures[::-1]:
        drawn = rng.choice(8, 50_000, p=one.weights)
        hz = rng.normal(one.centres_hz[drawn], one.spreads_hz[drawn])
        under_one, under_other = (special.logsumexp(component_logliks(m, hz), axis=1) for m in (one, other))
        expected += np.mean(under_one - under_other)
    assert scorer.distances(*voiceprints)[name] == pytest.approx(expected, rel=0.05)


def test_distances_are_symmetric_and_name_each_formant(scorer):
    first, again, other = (scorer.enrol(talk(speaker, seed, True)) for speaker, seed in ((1, 0), (1, 1), (2, 0)))
    apart = scorer.distances(first, other)
    assert set(apart) == {"ltfd", "ltfd_f1_f3", "ltfd_f1_f4", "ltfd_f1", "ltfd_f2", "ltfd_f3", "ltfd_f4"}
    assert apart == scorer.distances(other, first)
    assert set(scorer.distances(first, first).values()) == {0}
    assert apart["ltfd"] == apart["ltfd_f1_f4"] > scorer.distance(first, again)

    mixed = scorer.distances(first, scorer.enrol(talk(2)))
    assert {name for name, distance in mixed.items() if np.isnan(distance)} == {"ltfd_f1_f4", "ltfd_f4"}
    assert mixed["ltfd"] == apart["ltfd_f1_f3"]
