"""Turns the Python types of our kinds into the structural schemas that CRDs need."""

from typing import Any

import msgspec
from msgspec import inspect

from priority_operator.policy.cel import literal
from priority_operator.policy.fields import Strict

Schema = dict[str, Any]


def schema_of(python_type: Any) -> Schema:
    return _convert(inspect.type_info(python_type))


def _convert(info: inspect.Type) -> Schema:
    match info:
        case inspect.Metadata():
            schema = _convert(info.type) | (info.extra_json_schema or {})
            if fix := schema.pop("fix", None):  # a pattern's own error would only show the pattern
                rule = f"self.matches({literal(schema.pop('pattern'))})"
                schema["x-kubernetes-validations"] = [{"rule": rule, "message": fix}]
            return schema
        case inspect.UnionType():
            return _convert(info.types[0])  # the other is None, which the API server treats as missing
        case inspect.StructType():
            return _object(info)
        case inspect.VarTupleType():
            return _present(type="array", items=_convert(info.item_type), maxItems=info.max_length)
        case inspect.DictType():
            return _map(info)
        case inspect.LiteralType():
            return {"type": "string", "enum": list(info.values)}
        case inspect.StrType():
            return _present(type="string", pattern=info.pattern, maxLength=info.max_length)
        case inspect.IntType():
            return _present(type="integer", minimum=info.ge, maximum=info.le)
        case inspect.DateTimeType():
            return {"type": "string", "format": "date-time"}
        case inspect.FloatType():
            return {"type": "number"}
        case inspect.BoolType():
            return {"type": "boolean"}
    raise TypeError(f"no CRD schema for {info}")


def _object(info: inspect.StructType) -> Schema:
    properties = {field.encode_name: _convert(field.type) for field in info.fields}
    for field in info.fields:
        if field.default is not msgspec.NODEFAULT and field.default and isinstance(field.default, str | int):
            properties[field.encode_name]["default"] = field.default
    invariants = info.cls.invariants if issubclass(info.cls, Strict) else ()
    rules = [{"rule": each.cel, "message": each.fix, "fieldPath": f".{each.field}"} for each in invariants]
    required = [field.encode_name for field in info.fields if field.required]
    return _present(
        type="object",
        required=required or None,
        properties=properties,
        **{"x-kubernetes-validations": rules or None},
    )


def _map(info: inspect.DictType) -> Schema:
    (key_rule,) = _convert(info.key_type)["x-kubernetes-validations"]
    rule = f"self.all(key, {key_rule['rule'].replace('self', 'key', 1)})"
    return {
        "type": "object",
        "maxProperties": info.max_length,
        "additionalProperties": _convert(info.value_type),
        "x-kubernetes-validations": [key_rule | {"rule": rule}],
    }


def _present(**fields: Any) -> Schema:
    return {name: value for name, value in fields.items() if value is not None}
