"""Print the JSON Schema of events: python scripts/event_schema.py > docs/events.schema.json"""

import json

from pydantic import TypeAdapter

from earwitness.pipeline.events import EVENT_TYPES, WIRE_VERSION

definitions = {}
for name, kind in EVENT_TYPES.items():
    keys = TypeAdapter(kind).json_schema()["properties"] | {"v": {"const": WIRE_VERSION}, "type": {"const": name}}
    properties = {key: {k: v for k, v in rules.items() if k not in ("title", "default")} for key, rules in keys.items()}
    definitions[name] = {"description": kind.__doc__, "type": "object", "properties": properties, "required": [*keys]}
schema = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "title": "An earwitness event",
    "oneOf": [{"$ref": f"#/$defs/{name}"} for name in definitions],
    "$defs": definitions,
}
print(json.dumps(schema, indent=1))
