"""Streaming speaker verification: `Verifier` runs in process, `Client` talks to a daemon."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from earwitness.errors import EarwitnessError

if TYPE_CHECKING:
    from earwitness.service.client import Client
    from earwitness.verifier import Verifier

__all__ = ["Client", "EarwitnessError", "Verifier"]

# Imported on first use, so that a subscriber never loads numba.
_MODULE_OF = {"Client": "earwitness.service.client", "Verifier": "earwitness.verifier"}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'earwitness' has no attribute {name!r}")
    return getattr(import_module(_MODULE_OF[name]), name)
