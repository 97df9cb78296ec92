"""Events to NATS, as JSON on the subjects `<subject>.<type>.<stream>`, and optionally requests from it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from nats import errors
from nats.aio.client import Client
from pydantic import Field, model_validator

from earwitness.pipeline.events import Event
from earwitness.service.sink import Sink, as_json
from earwitness_plugins.sinks.broker import BrokerSettings
from earwitness_plugins.sinks.nats_control import take_requests

_SUBJECT = r"^[\w-]+(\.[\w-]+)*$"


class NatsSettings(BrokerSettings):
    plain_scheme, tls_scheme = "nats", "tls"

    url: str = "nats://127.0.0.1:4222"
    subject: str = Field(default="earwitness", pattern=_SUBJECT, max_length=200)
    control_subject: str | None = Field(default=None, pattern=_SUBJECT, max_length=200)

    @model_validator(mode="after")
    def _control_is_guarded(self) -> Self:
        if self.control_subject and not (self.password or self.password_file):
            raise ValueError("control_subject needs a password, since only NATS limits who may send requests")
        if f"{self.control_subject}.".startswith(f"{self.subject}."):
            raise ValueError(f"control_subject must be outside {self.subject!r}, or listeners would get the requests")
        return self


class NatsSink(Sink[NatsSettings]):
    settings_type = NatsSettings

    def __init__(self, settings: NatsSettings) -> None:
        super().__init__(settings)
        self._password, self._tls = settings.read_password(), settings.make_tls_context()
        self._fault: Exception | None = None

    async def connect(self) -> None:
        self._client, self._fault, user = Client(), None, self.settings.user
        with self._explaining():
            # The library's own reconnection would keep a second backlog, with no limit on its age.
            await self._client.connect(
                self.settings.url,
                name="earwitness",
                user=user,
                password=self._password if user else None,
                token=None if user else self._password,
                tls=self._tls,
                error_cb=self._note_fault,
                allow_reconnect=False,
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
            )
            if self.settings.control_subject:
                await take_requests(self._client, self.settings.control_subject, self.control)
        await self.flush()  # Which shows a subscription that was refused.

    async def send(self, event: Event) -> None:
        with self._explaining():
            subject = f"{self.settings.subject}.{event.type}.{event.stream}".removesuffix(".")
            await self._client.publish(subject, as_json(event))

    async def flush(self) -> None:
        with self._explaining():
            await self._client.flush()
            if self._fault:  # A subject that this user may not publish to is refused only so.
                raise errors.Error

    async def close(self) -> None:
        await self._client.close()

    async def _note_fault(self, error: Exception) -> None:
        if not isinstance(error, errors.SlowConsumerError):  # A flood of requests loses requests, and no events.
            self._fault = error

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except errors.MaxPayloadError:
            raise
        except (errors.Error, OSError) as error:
            raise ConnectionError(f"{self.settings.url}: {str(self._fault or error) or 'no answer'}") from None
