"""Where events go, beside ZeroMQ."""
