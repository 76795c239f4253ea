"""From the fields of a row or a shape to a call of an op function. Raises ValueError with the fix."""

from collections.abc import Mapping

from pydantic import ValidationError

from tilewatch.model.errors import describe_invalid
from tilewatch.workloads.fields import flag, read_values, real_number, shape_name, whole_number
from tilewatch.workloads.layer import COMMON_FIELDS
from tilewatch.workloads.op_layer import OpLayer, Parameter, Signature, Value


def op_layer_of(
    signature: Signature, values: Mapping[str, object], *, commas_group_digits: bool = False
) -> OpLayer:
    """`values` are by the exact names of parameters and of the common fields, as text or as Python values.

    Without a name, the layer is named after its shape.
    """
    common = read_values({name: values.get(name) for name in COMMON_FIELDS if name != "op"})
    try:
        if signature.fault:
            raise ValueError(signature.fault)
        names = [each.name for each in signature.parameters]
        if unknown := [name for name in values if name not in (*names, *COMMON_FIELDS)]:
            raise ValueError(f"it has no field {unknown[0][:60]!r}; its fields are {', '.join(names)}")
        fields = {
            each.name: _value(each, values.get(each.name), commas_group_digits)
            for each in signature.parameters
        }
    except ValueError as error:
        raise ValueError(f"{signature.op} ({signature.place}): {error}") from None
    stated = [each.name for each in signature.parameters if fields[each.name] != each.default]
    try:
        layer = OpLayer(
            **{"name": "unnamed"} | common,
            op=signature.op,
            fields=tuple(fields.items()),
            stated=tuple(stated),
        )
    except ValidationError as error:
        raise ValueError(describe_invalid(error)) from None
    return layer if "name" in common else layer.model_copy(update={"name": shape_name(layer)})


def _value(parameter: Parameter, given: object, commas_group_digits: bool) -> Value:
    name = parameter.name
    value: Value
    if given is None or given == "":
        value = None
    elif parameter.type == "int":
        value = whole_number(name, given, commas_group_digits)
    elif parameter.type == "float":
        value = real_number(name, given, commas_group_digits)
    elif parameter.type == "bool":
        value = flag(name, given)
    else:
        value = str(given).strip()
    if value is None:
        if parameter.required:
            raise ValueError(f"the row needs {name}")
        return parameter.default
    if parameter.choices and value not in parameter.choices:
        raise ValueError(f"{name} is {value!r:.40}; use one of {', '.join(map(str, parameter.choices))}")
    return value
