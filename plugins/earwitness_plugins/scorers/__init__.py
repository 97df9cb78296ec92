"""What counts as evidence about a talker."""
