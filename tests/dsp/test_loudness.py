import numpy as np

from earwitness.dsp import loudness


def follow(energies_db):
    levels = loudness.new_levels()
    results = [loudness.follow_levels(np.float32(energy), i, levels) for i, energy in enumerate(energies_db)]
    return map(np.array, zip(*results, strict=True))


def test_levels_match_a_search_of_the_whole_history():
    rng = np.random.default_rng(0)
    energies_db = (np.repeat(rng.uniform(-100, -10, 60), 15) + rng.normal(0, 3, 900)).astype(np.float32)
    noise_db, audible, loud = follow(energies_db)
    for i in range(2, len(energies_db)):
        oldest = max((i // 25 - 7) * 25, 2)
        floor_db = min(energies_db[j - 2 : j + 1].max() for j in range(oldest, i + 1))
        peak_db = np.max(energies_db[: i + 1] - 0.04 * np.arange(i, -1, -1))
        assert noise_db[i] == floor_db
        assert audible[i] == (energies_db[i] > max(peak_db - 38, -85))
        assert loud[i] == (audible[i] and energies_db[i] > floor_db + 5)
    assert 0.2 < loud.mean() < audible.mean() < 0.8


def test_a_short_dropout_does_not_make_steady_noise_loud():
    *_, loud = follow([-40] * 50 + [-120] * 2 + [-40] * 50)
    assert not loud.any()


def test_a_new_steady_noise_stops_being_loud_within_two_seconds():
    *_, loud = follow([-70] * 100 + [-30] * 300)
    assert loud[100:270].all()
    assert not loud[300:].any()
