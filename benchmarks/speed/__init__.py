"""How long the Python interface and the commands take."""
