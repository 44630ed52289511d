"""The site file's JSON Schema, for editors."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from denox_shared.durations import format_duration
from denox_shared.site.unit import Site


class _ForToml(GenerateJsonSchema):
    """TOML has no null, and an editor that offers a default must spell it as the file does."""

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        described = super().default_schema(schema)
        default = described.get("default")
        if default is None or isinstance(default, dict):
            described.pop("default", None)
        elif described.get("type") == "string" and isinstance(default, int | float):
            described["default"] = format_duration(default)
        return described


def site_schema() -> dict[str, Any]:
    return {"$schema": _ForToml.schema_dialect, **Site.model_json_schema(schema_generator=_ForToml)}
