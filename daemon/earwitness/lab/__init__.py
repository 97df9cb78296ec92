"""Offline work: training, calibration, evaluation and reports. Most of it needs the `lab` extra."""
