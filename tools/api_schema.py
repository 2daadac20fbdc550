"""Prints the API's models as one JSON Schema, from which `./run check` makes the web pages' types."""

import json
from typing import Any

from fleetprof.api.http.app import create_app
from fleetprof.api.services import Services
from fleetprof.api.settings import ApiSettings


def as_sent(schema: dict[str, Any]) -> dict[str, Any]:
    """A reply has all of its fields, even those with defaults. A field's title would become a type's name."""
    if isinstance(schema.get("title"), str):
        del schema["title"]
    if "properties" in schema:
        schema["required"] = list(schema["properties"])
    return schema


if __name__ == "__main__":
    document = create_app(Services(ApiSettings(redis_url="unix:///unused"))).openapi()
    models = json.dumps(document["components"]["schemas"]).replace("#/components/schemas/", "#/$defs/")
    print(json.dumps({"type": "object", "$defs": json.loads(models, object_hook=as_sent)}))
