"""Error rates and decisions. Nothing here is timed, so it can share the machine."""
