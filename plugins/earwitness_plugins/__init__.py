"""The built-in plugins, found through entry points like any others."""
