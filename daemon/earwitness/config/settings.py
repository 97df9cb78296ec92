"""The bases of all settings, a plugin's included."""

from contextlib import ExitStack
from difflib import get_close_matches
from typing import Any, ClassVar, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    field_validator,
    model_validator,
)

from earwitness.pipeline.events import EVENT_TYPES


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            raise ValueError("expected `key: value` lines")
        for key in given:
            if key not in cls.model_fields:
                near = get_close_matches(str(key).lower(), cls.model_fields, n=1)
                hint = f"did you mean {near[0]!r}?" if near else f"the keys are {', '.join(cls.model_fields)}"
                raise ValueError(f"unknown key {key!r}; {hint}")
        return {key: value for key, value in given.items() if value is not None}


class SourceSettings(Settings):
    """What every source takes. A source plugin subclasses this to add its own keys."""

    hears_utterances: ClassVar[bool] = False
    """True if `false_accept` applies to each utterance, as at a microphone, and not to a whole stream."""

    type: str
    claim: str | None = None
    watchlists: list[str] = Field(default_factory=list)
    forget_after: float = Field(default=60, gt=0)

    def share(self, worker_count: int, stack: ExitStack) -> list[Self]:
        """A copy for each worker, if all can run this source at once. With none, it runs in exactly one.

        The copies are pickled, and may hold sockets, which `stack` should close.
        """
        return []


class SinkSettings(Settings):
    """What every sink takes. A sink plugin subclasses this to add its own keys."""

    type: str
    events: list[str] = Field(default_factory=lambda: list(EVENT_TYPES))
    backlog: int = Field(default=20_000, ge=1, le=1_000_000)
    drop_after: float = Field(default=30, gt=0)

    @field_validator("events")
    @classmethod
    def _are_event_types(cls, names: list[str]) -> list[str]:
        if unknown := set(names) - set(EVENT_TYPES):
            raise ValueError(f"there is no event type {unknown.pop()!r}; the types are {', '.join(EVENT_TYPES)}")
        return names
