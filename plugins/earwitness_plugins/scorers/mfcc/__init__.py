"""The vocal tract as cepstra: a mixture's mean offsets, projected to where voices differ and lines do not."""

from earwitness_plugins.scorers.mfcc.scorer import MfccScorer

__all__ = ["MfccScorer"]
