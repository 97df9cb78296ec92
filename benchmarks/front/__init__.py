"""The front end against references, and on audio that is not clean speech."""
