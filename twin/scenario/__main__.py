"""Prints the JSON Schema that docs/scenario.schema.json publishes."""

import json

from twin.scenario import json_schema

print(json.dumps(json_schema(), indent=2))
