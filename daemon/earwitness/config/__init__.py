"""Settings, from a YAML file or from keywords. `schema.py` has the keys."""

from earwitness.config.places import ConfigPath, added_model_path, data_dir, site_calibration_path
from earwitness.config.reading import describe_fault, load_config, make_config
from earwitness.config.schema import DAEMON_KEY, KEY_NAME, Config, Right
from earwitness.config.settings import Settings, SinkSettings, SourceSettings
from earwitness.config.store_location import DatabaseUrl

__all__ = [
    "DAEMON_KEY",
    "KEY_NAME",
    "Config",
    "ConfigPath",
    "DatabaseUrl",
    "Right",
    "Settings",
    "SinkSettings",
    "SourceSettings",
    "added_model_path",
    "data_dir",
    "describe_fault",
    "load_config",
    "make_config",
    "site_calibration_path",
]
