"""Trials, and the fusion and thresholds that are fitted on them."""
