"""A stand-in for the daemon that records what a source does."""

import asyncio
from collections import Counter
from contextlib import asynccontextmanager

import numpy as np

from earwitness.config import make_config
from earwitness.registry import load_plugin


class RecordingLeg:
    def __init__(self, rate, meta, claim):
        self.rate, self.meta, self.claim = rate, meta, claim
        self.blocks, self.warnings = [], []
        self.position = 0  # In samples, skipped ones included.
        self.skips = []  # (position, sample count)
        self.restarts = []  # Positions.
        self.end = None
        self.is_behind = False

    @property
    def stream_id(self):
        return None if self.end else "stream"

    @property
    def samples_wanted(self):
        return self.rate // 4 - self.position % (self.rate // 4)

    @property
    def samples(self):
        return np.concatenate(self.blocks)

    def feed(self, samples):
        assert self.end is None
        assert samples.ndim == 1
        assert samples.dtype in (np.int16, np.float32)
        self.blocks.append(samples.copy())
        self.position += samples.size

    def skip(self, sample_count):
        assert sample_count > 0
        self.skips.append((self.position, sample_count))
        self.position += sample_count

    def restart(self):
        self.restarts.append(self.position)

    def warn(self, code, message):
        self.warnings.append((code, message))

    def close(self, reason):
        assert self.end is None
        self.end = reason


class RecordingHost:
    group = None

    def __init__(self):
        self.legs, self.counts = [], Counter()

    def open(self, rate, meta, claim=None):
        self.legs.append(RecordingLeg(rate, meta, claim))
        return self.legs[-1]

    def count(self, name):
        self.counts[name] += 1

    async def ended(self, leg_count=1):
        """The legs, once that many have ended."""
        await until(lambda: sum(leg.end is not None for leg in self.legs) >= leg_count)
        return self.legs


async def until(condition, timeout_s=60):
    async with asyncio.timeout(timeout_s):
        while not condition():
            await asyncio.sleep(0.01)


def source_settings(**entry):
    return make_config({"sources": [entry]}).sources[0]


@asynccontextmanager
async def running(**entry):
    """Run the source that this config entry describes, and give its host. An error in a callback fails the test."""
    host, faults = RecordingHost(), []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: faults.append(context))
    source = load_plugin("source", entry["type"])(source_settings(**entry), host)
    await source.start()
    try:
        yield host
    finally:
        await source.stop()
    assert not faults
