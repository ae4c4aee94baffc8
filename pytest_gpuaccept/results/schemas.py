"""The JSON Schemas that are published: of the files that people write, and of the records."""

from typing import Any

import msgspec

from pytest_gpuaccept.record.fleet import Fleet
from pytest_gpuaccept.record.history import History
from pytest_gpuaccept.record.model import Record
from pytest_gpuaccept.spec import schema as written

# With the keys that every version 1 file has. Others have a default here only so that older files can be read.
_RECORDS = {
    "result": (Record, ["schema_version", "verdict", "causes", "simulated", "exit_code", "node", "sku", "checks"]),
    "fleet": (Fleet, ["schema_version", "verdict", "simulated", "exit_code", "nodes"]),
    "history": (History, ["schema_version", "simulated", "exit_code", "attention", "problems", "nodes", "parts"]),
}
KINDS = (*written.KINDS, *_RECORDS)


def _of_record(kind: str) -> dict[str, Any]:
    struct, required = _RECORDS[kind]
    schema = msgspec.json.schema(struct)
    top = schema["$defs"][struct.__name__]
    top["required"] = required
    top["properties"] |= {
        "schema_version": {"const": top["properties"]["schema_version"]["default"]},
        "version": {"type": "string"},
    }
    return schema


def json_schema(kind: str) -> dict[str, Any]:
    schema = _of_record(kind) if kind in _RECORDS else written.json_schema(kind)
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
