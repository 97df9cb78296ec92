"""The real daemon under calls of real speech, on Linux."""
