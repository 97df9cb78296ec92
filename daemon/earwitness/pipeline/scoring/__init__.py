"""Second: frames to raw scores, and those to one likelihood ratio."""
