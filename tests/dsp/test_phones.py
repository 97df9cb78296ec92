from itertools import pairwise

import numpy as np
import pytest
from scipy import special, stats

from earwitness.dsp import columns as col
from earwitness.dsp import phones
from support.phones import random_phone_arrays

STATES = 6


def every_path(logliks, transitions):
    """For each frame, all (score, states) through a loop of two phones. Paths begin by leaving the first phone."""
    stay, leave, enter = transitions.astype(float)

    def moves(state):
        yield state, stay[state]
        if state % 3 < 2:
            yield state + 1, leave[state]
        else:
            yield from ((first, leave[state] + enter[first]) for first in range(0, STATES, 3))

    paths = [(0.0, (2,))]
    for row in logliks:
        paths = [(score + cost + row[to], (*path, to)) for score, path in paths for to, cost in moves(path[-1])]
        yield paths


def random_search(seed):
    rng = np.random.default_rng(seed)
    return 3 * rng.standard_normal((11, STATES), np.float32), np.log(rng.random((3, STATES), np.float32))


@pytest.mark.parametrize("seed", range(5))
def test_viterbi_finds_the_brute_forced_path_and_carries_its_token(seed):
    logliks, transitions = random_search(seed)
    moves, scores = phones.moves_of(transitions), phones.new_scores(STATES)
    tokens, gifts = np.zeros((2, 2, scores.size), np.float32)
    gifts[0, 0] = gifts[1, 3] = 1
    for row, paths in zip(logliks, every_path(logliks, transitions), strict=True):
        best_score, best_path = max(paths)
        assert phones.viterbi_step(np.resize(row, scores.size), moves, scores, tokens, gifts) == best_path[-1]
        for state in {path[-1] for _, path in paths}:
            score, path = max(each for each in paths if each[1][-1] == state)
            assert scores[state] == pytest.approx(score - best_score, abs=1e-3)
            reached = [now for before, now in pairwise(path) if now != before]
            assert tokens[:, state].tolist() == [reached.count(0), reached.count(3)]


@pytest.mark.parametrize("seed", range(5))
def test_the_lagged_state_lies_on_the_best_path(seed):
    logliks, transitions = random_search(seed)
    lagged = phones.lagged_states(logliks, transitions)
    best_paths = [max(paths)[1] for paths in every_path(logliks, transitions)]
    assert lagged[phones.LAG_FRAMES :] == [path[-1 - phones.LAG_FRAMES] for path in best_paths[phones.LAG_FRAMES :]]


def test_a_search_over_many_vectors_matches_a_dense_viterbi():
    rng, states = np.random.default_rng(0), np.arange(col.STATES)
    logliks, transitions = 3 * rng.standard_normal((60, col.STATES), np.float32), np.log(rng.random((3, col.STATES)))
    (stay, leave, enter), costs = transitions, np.full((col.STATES, col.STATES), -np.inf)
    costs[states, states], costs[states[:-1], states[1:]] = stay, leave[:-1]
    costs[2::3, ::3] = leave[2::3, None] + enter[::3]
    scores, paths, expected = np.where(states == 2, 0, -np.inf), [[] for _ in states], []
    for row in logliks:
        origins = (scores[:, None] + costs).argmax(axis=0)
        scores, paths = scores[origins] + costs[origins, states] + row, [[*paths[origins[to]], to] for to in states]
        expected += paths[scores.argmax()][: -phones.LAG_FRAMES][-1:]
    assert phones.lagged_states(logliks, transitions)[phones.LAG_FRAMES :] == expected


def test_state_likelihoods_match_scipy_and_quiet_frames_favour_silence():
    arrays, frames = random_phone_arrays(), np.zeros((9, col.WIDTH), np.float32)
    frames[:, col.CEPSTRA : col.MFCC] = np.random.default_rng(0).normal(size=(9, col.CEPSTRA_SIZE))
    frames[:7, col.LOUD] = 1
    phones.write_state_logliks(frames, 1, 8, phones.PhoneModels.from_arrays(arrays).densities)

    cepstra, logliks = frames[1:7, None, None, col.CEPSTRA : col.MFCC], frames[:, col.STATE_LOGLIK :][:, : col.STATES]
    densities = stats.norm.logpdf(cepstra, arrays["means"], np.sqrt(arrays["variances"])).sum(axis=3)
    np.testing.assert_allclose(logliks[1:7], special.logsumexp(densities + arrays["log_weights"], axis=2), atol=1e-3)
    assert logliks[7, :3].min() > logliks[7, 3:].max()
    assert not logliks[[0, 8]].any()
