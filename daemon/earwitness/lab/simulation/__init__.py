"""Rooms, lines and sounds to train on."""
