import json
import subprocess
import sys
from pathlib import Path
from typing import get_args

import jsonschema
import msgpack
import pytest

from earwitness.pipeline import events
from support.speech import OWNER, STRANGER, samples

ROOT = Path(__file__).parents[2]


def test_the_documented_schema_is_current_and_fits_real_events(verifier):
    schema = json.loads((ROOT / "docs/events.schema.json").read_text())
    assert schema == json.loads(subprocess.check_output([sys.executable, ROOT / "scripts/event_schema.py"]))
    validator, stream = jsonschema.Draft202012Validator(schema), verifier.open(8000, "owner")
    for event in stream.feed(samples(OWNER)) + stream.feed(samples(STRANGER, seconds=9)) + stream.close():
        message = msgpack.unpackb(msgpack.packb(event.to_wire()))
        validator.validate(message)
        assert events.from_wire(message | {"from_a_newer_release": 1}) == event
    assert not validator.is_valid(message | {"state": "unsure"})


@pytest.mark.parametrize("values", [events.Reason, events.EndReason, events.WarningCode, events.Outcome])
def test_every_reason_and_code_is_documented(values):
    page = (ROOT / "docs/events.md").read_text()
    assert [value for value in get_args(values) if f"`{value}`" not in page] == []
