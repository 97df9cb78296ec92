"""Measuring the scorers on labelled speech, and repeating both papers' experiments."""
