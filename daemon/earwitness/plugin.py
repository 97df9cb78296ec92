"""All that a third party's scorer, source or sink imports. The modules behind these names may move."""

from earwitness.arrays import F32, F64, I16, Arrays
from earwitness.config import ConfigPath, SinkSettings, SourceSettings
from earwitness.errors import ConfigError, DataError, EarwitnessError
from earwitness.pipeline.events import Event
from earwitness.pipeline.front.frames import Frames
from earwitness.pipeline.scoring.scorer import Scorer, Take, Tally, Training
from earwitness.service.sink import Sink, as_json
from earwitness.service.source import Host, Leg, Source

__all__ = [
    "F32",
    "F64",
    "I16",
    "Arrays",
    "ConfigError",
    "ConfigPath",
    "DataError",
    "EarwitnessError",
    "Event",
    "Frames",
    "Host",
    "Leg",
    "Scorer",
    "Sink",
    "SinkSettings",
    "Source",
    "SourceSettings",
    "Take",
    "Tally",
    "Training",
    "as_json",
]
