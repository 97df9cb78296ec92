"""One stream, from samples to events, with no I/O."""
