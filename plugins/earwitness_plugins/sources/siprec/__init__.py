"""SIPREC: the signalling around RTP."""
