"""Reading a config as people type it, and naming its first fault."""

import os
import reprlib
from pathlib import Path
from typing import Any

import platformdirs
import yaml
from pydantic import (
    ValidationError,
)

from earwitness.config.schema import Config
from earwitness.errors import ConfigError, DataError
from earwitness.inputs.tables import read_text

MAX_CONFIG_BYTES = 1 << 20


class _TextLoader(yaml.BaseLoader):
    """Keeps scalars as typed, so that `0123` and `no` stay names; pydantic converts the numbers and switches."""

    def construct_scalar(self, node: Any) -> Any:
        return None if node.style is None and node.value in ("", "~", "null") else node.value

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value!r} is repeated", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def describe_fault(error: ValidationError) -> str:
    """The first fault, on one line."""
    fault = error.errors()[0]
    where = "".join(f"{part}: " for part in fault["loc"])
    given = "" if fault["type"] in ("value_error", "missing") else f", not {reprlib.repr(fault['input'])}"
    return f"{where}{fault['msg'].removeprefix('Value error, ')}{given}"


def make_config(settings: Any, origin: Path | None = None) -> Config:
    """Validate settings, naming the first fault and the file that they came from."""
    prefix = f"{origin}: " if origin else ""
    try:
        return Config.model_validate(settings, context={"folder": origin.parent} if origin else None)
    except ValidationError as error:
        raise ConfigError(f"{prefix}{describe_fault(error)}") from None
    except ConfigError as error:
        raise ConfigError(f"{prefix}{error}") from None


def _plainer(problem: str) -> str:
    if "'\\t'" in problem:
        return "YAML allows no tab here; use spaces"
    return "a backslash within double quotes; use / or single quotes" if "escape" in problem else problem


def load_config(path: str | os.PathLike[str] | None = None) -> Config:
    """Read `path`; without one, the user's `earwitness/config.yaml` if it exists, or else the defaults."""
    file = platformdirs.user_config_path("earwitness") / "config.yaml" if path is None else Path(path)
    if path is None and not file.exists():
        return Config()
    try:
        if file.stat().st_size > MAX_CONFIG_BYTES:
            raise ConfigError(f"{file}: over {MAX_CONFIG_BYTES >> 20} MB, too large for a config file")
        # Web pages put no-break spaces in the examples that people paste.
        settings = yaml.load(read_text(file).replace("\xa0", " "), _TextLoader)
    except DataError as error:
        raise ConfigError(str(error)) from None
    except OSError as error:
        raise ConfigError(f"{file}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise ConfigError(f"{file}: {line}{_plainer(str(error.problem))}") from None
    except (yaml.YAMLError, RecursionError):
        raise ConfigError(f"{file}: not a YAML text file") from None
    return make_config({} if settings is None else settings, file)
