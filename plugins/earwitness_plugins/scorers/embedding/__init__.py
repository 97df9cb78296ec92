"""A neural speaker embedding, with a back end for telephone lines."""

from earwitness_plugins.scorers.embedding.embedder import OnnxEmbedder

__all__ = ["OnnxEmbedder"]
