"""Where things are kept by default, and where a relative path starts."""

import os
from pathlib import Path
from typing import Annotated

import platformdirs
from pydantic import (
    AfterValidator,
    ValidationInfo,
)


def data_dir() -> Path:
    return platformdirs.user_data_path("earwitness")


def added_model_path() -> Path:
    """The embedding is on while this exists."""
    return data_dir() / "models" / "embedding.npz"


def site_calibration_path() -> Path:
    """Used if it exists and the config names no other."""
    return data_dir() / "calibration.json"


def runtime_dir() -> Path:
    # Without XDG_RUNTIME_DIR (cron, containers) the state folder is private, where /tmp would not be.
    base = os.environ.get("XDG_RUNTIME_DIR")
    return Path(base, "earwitness") if base else platformdirs.user_state_path("earwitness")


def beside_config(path: Path, info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("folder", ""), path.expanduser()).absolute()


ConfigPath = Annotated[Path, AfterValidator(beside_config)]
"""A path that, if relative, starts from the config file's folder."""
