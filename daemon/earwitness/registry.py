"""Finding plugins through entry points."""

from collections.abc import Iterable
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Literal

from earwitness.errors import ConfigError

Kind = Literal["scorer", "source", "sink"]

# Groups of the model file, parts of a voiceprint, and columns of `score`.
_RESERVED_NAMES = {"phones", "gate", "quality", "embedding", "speaker", "path", "paper_fusion"}


@cache
def _installed(kind: Kind) -> tuple[EntryPoint, ...]:
    return tuple(entry_points(group=f"earwitness.{kind}s"))


def plugin_names(kind: Kind) -> list[str]:
    return sorted({entry.name for entry in _installed(kind)})


def load_plugin(kind: Kind, name: str) -> Any:
    """The class registered under `name`."""
    entries = {entry.value: entry for entry in _installed(kind) if entry.name == name}
    if not entries:
        raise ConfigError(f"there is no {kind} called {name!r}; installed: {', '.join(plugin_names(kind))}")
    if len(entries) > 1:
        raise ConfigError(f"two packages provide the {kind} {name!r} ({' and '.join(entries)}); uninstall one")
    [entry] = entries.values()
    try:
        plugin = entry.load()
    except ModuleNotFoundError as error:
        extra = ", or earwitness with its extra [all]" if entry.module.startswith("earwitness_plugins.") else ""
        raise ConfigError(f"the {kind} {name!r} needs {error.name}; install that{extra}") from None
    except (ImportError, AttributeError) as error:
        raise ConfigError(f"the {kind} {name!r} cannot be loaded from {entry.value}: {error}") from error
    if kind != "scorer" and not hasattr(plugin, "settings_type"):
        raise ConfigError(f"the {kind} {name!r} has no `settings_type`; set it in {entry.value}")
    return plugin


def check_scorers(names: Iterable[str]) -> None:
    """Scores are found by name, so a clash would mix up two scorers' and say nothing."""
    taken = set(_RESERVED_NAMES)
    for name in names:
        measures = getattr(load_plugin("scorer", name), "measures", ())
        if tuple(measures[:1]) != (name,):
            raise ConfigError(f"the `measures` of the scorer {name!r} must begin with its own name")
        for measure in measures:
            if measure in taken or measure.startswith("llr"):
                raise ConfigError(f"the scorer {name!r} uses the name {measure!r}, which is taken; rename that")
            taken.add(measure)
