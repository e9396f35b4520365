"""Parquet's logical types in a copy: Arrow forgets some, and cannot write others."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from daskdedup.formats.tables.nesting import Keys

#: A logical type, as Parquet spells it in JSON. Its "Type" is "None" if a leaf has none.
Logical = dict[str, Any]

_SHAPES = ("Geometry", "Geography")
# Arrow has no other way to show the type of a group.
_TYPED_GROUP = re.compile(r"group field_id=\S+ (.*) \((?!List\)|Map\))(\w+)\S*\) \{$", re.MULTILINE)
_PLAIN_INTEGERS = [{"Type": "Int", "bitWidth": bits, "isSigned": True} for bits in (32, 64)]


def _leaves(field: pa.Field, above: Keys) -> Iterator[Keys]:
    kind = getattr(field.type, "storage_type", field.type)
    if not kind.num_fields:
        yield above
    for inner, keys in _inside(kind, above):
        yield from _leaves(inner, keys)


def _inside(kind: pa.DataType, above: Keys) -> list[tuple[pa.Field, Keys]]:
    """A type's fields. The levels of lists and maps, which writers name freely, add no key."""
    if pa.types.is_map(kind):
        return [(kind.key_field, (*above, "key")), (kind.item_field, (*above, "value"))]
    fields = map(kind.field, range(kind.num_fields))
    return [(one, (*above, one.name) if pa.types.is_struct(kind) else above) for one in fields]


def logical_types(file: pq.ParquetFile) -> dict[Keys, Logical]:
    """The type of each leaf that can hold values, and of each group such as a VARIANT."""
    found: dict[Keys, Logical] = {}
    leaves = (keys for field in file.schema_arrow for keys in _leaves(field, (field.name,)))
    for keys, column in zip(leaves, file.schema, strict=True):
        kind = _parsed(column.logical_type)
        if column.physical_type == "INT96":
            found[keys] = {"Type": "INT96"}
        elif kind["Type"] != "Null":
            found[keys] = {"Type": "None"} if kind in _PLAIN_INTEGERS else kind
    groups = _TYPED_GROUP.findall(str(file.schema))
    return found | {(name,): {"Type": kind} for name, kind in groups}


def _parsed(logical: Any) -> Logical:
    kind = json.loads(logical.to_json())
    return {key: value for key, value in kind.items() if "converted_type" not in key}


def is_shape(kind: Logical) -> bool:
    return kind["Type"] in _SHAPES


def spelled(kind: Logical) -> str:
    """A type for a message.

    >>> spelled({"Type": "Geometry", "crs": "srid:5"}), spelled({"Type": "None"})
    ('GEOMETRY(crs=srid:5)', 'plain values')
    """
    details = ", ".join(f"{key}={value!s:.60}" for key, value in kind.items() if key != "Type")
    name = "plain values" if kind["Type"] == "None" else str(kind["Type"]).upper()
    return f"{name}({details})" if details else name


class _Shapes(pa.ExtensionType):  # type: ignore[misc]
    """What Arrow writes as GEOMETRY or GEOGRAPHY. Registering it would change users' own reads."""

    def __init__(self, storage: pa.DataType, settings: bytes):
        self._settings = settings
        super().__init__(storage, "geoarrow.wkb")

    def __arrow_ext_serialize__(self) -> bytes:
        return self._settings

    @classmethod
    def __arrow_ext_deserialize__(cls, storage: pa.DataType, settings: bytes) -> "_Shapes":
        return cls(storage, settings)


def with_shapes(schema: pa.Schema, kinds: Mapping[Keys, Logical]) -> pa.Schema:
    """The schema that makes Arrow write GEOMETRY and GEOGRAPHY, which it reads as bytes."""
    shapes = {keys: kind for keys, kind in kinds.items() if is_shape(kind)}

    def marked(field: pa.Field, keys: Keys) -> pa.Field:
        if not any(one[: len(keys)] == keys for one in shapes):
            return field
        if field.type in (pa.binary(), pa.large_binary()):
            settings = {"crs": shapes[keys].get("crs", "OGC:CRS84")}
            if shapes[keys]["Type"] == "Geography":
                settings["edges"] = shapes[keys].get("algorithm", "spherical")
            return field.with_type(_Shapes(field.type, json.dumps(settings).encode()))
        inside = [marked(*inner) for inner in _inside(field.type, keys)]
        return field.with_type(_holding(field.type)(*inside))

    return pa.schema([marked(field, (field.name,)) for field in schema])


def _holding(kind: pa.DataType) -> Callable[..., pa.DataType]:
    """What makes a type of the same kind from other fields."""
    makers: dict[type, Callable[..., pa.DataType]] = {
        pa.StructType: lambda *fields: pa.struct(fields),
        pa.MapType: pa.map_,
        pa.ListType: pa.list_,
        pa.LargeListType: pa.large_list,
        pa.FixedSizeListType: lambda field: pa.list_(field, kind.list_size),
    }
    return makers.get(type(kind), lambda *_: kind)
