"""Phone models that need no training."""

import numpy as np

from earwitness.dsp.phones import untrained_arrays


def random_phone_arrays():
    """They recognise nothing, but visit many states. Every class but silence counts as a vowel."""
    rng, arrays = np.random.default_rng(0), untrained_arrays()
    return {
        "means": rng.normal(size=arrays["means"].shape),
        "variances": rng.uniform(1, 3, arrays["variances"].shape),
        "log_weights": np.log(rng.uniform(0.05, 0.25, arrays["log_weights"].shape)),
        "transitions": np.log(rng.uniform(0.2, 0.8, arrays["transitions"].shape)),
        "is_vowel": np.arange(arrays["is_vowel"].size) > 0,
    }
