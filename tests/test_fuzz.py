"""The fuzzing harnesses, without atheris."""

import runpy
from pathlib import Path


def test_every_harness_takes_its_seeds_whole_and_cut_short():
    harnesses = runpy.run_path(str(Path(__file__).parents[1] / "fuzz" / "harnesses.py"))["HARNESSES"]
    assert harnesses
    for function, seeds in harnesses.values():
        for seed in seeds:
            function(seed)
            function(seed[: len(seed) // 2])
