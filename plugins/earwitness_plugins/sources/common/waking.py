"""How long a source may leave audio unread. Waking the loop costs as much as reading a hundred packets."""

GATHER_S = 0.005
"""A busy socket is read by the clock, this often."""
EARLY_S = 0.03
"""A quiet one can wait until its next block is due, less this much: for one packet, and for jitter."""
