"""What operators and systemd are told."""
