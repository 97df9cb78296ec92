"""The store under kill -9, and with many speakers."""
