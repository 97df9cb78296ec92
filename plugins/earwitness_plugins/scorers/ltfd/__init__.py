"""Long-term formant distributions of vowels (French and others, 2015).

Each band has a background mixture. A stretch of speech is summed up by how its formants fill each Gaussian: how often,
how far off centre and how widely. `ltfd` is a likelihood ratio on that summary which allows for how much it varies
within one speaker. `ltfd_adapted` is the paper's: the speaker's adapted mixture against the background, per window.
"""

from earwitness_plugins.scorers.ltfd.scorer import LtfdScorer

__all__ = ["LtfdScorer"]
