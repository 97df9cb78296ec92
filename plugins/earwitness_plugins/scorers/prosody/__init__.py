"""The scorer `prosody`: pitch and energy contours, after Carey, Parris, Lloyd-Thomas and Bennett (1996)."""

from earwitness_plugins.scorers.prosody.scorer import ProsodyScorer

__all__ = ["ProsodyScorer"]
