"""The `args` of a team's OpenCL launches: what a reply may say, and whether that fits the layer's arrays."""

from collections.abc import Collection, Mapping
from typing import Any

from tilewatch.model.errors import suggestion
from tilewatch.workloads.arrays import SHORT_TYPES, Arrays
from tilewatch.workloads.plan import IMAGE_TYPES, Argument, Image, Launch, Scalar

_RANGES: dict[str, tuple[float, float]] = {
    **{f"i{bits}": (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for bits in (8, 16, 32, 64)},
    **{f"u{bits}": (0, 2**bits - 1) for bits in (8, 16, 32, 64)},
    "f16": (-65504.0, 65504.0),
    "f32": (-3.4028235e38, 3.4028235e38),
    "local": (1, 2**30),
}
_VECTOR_WIDTHS = (2, 3, 4, 8, 16)
_IMAGE_KEYS = ("image", "width", "height", "channels", "type")


def spelled(value: Any) -> str | dict[str, Any] | None:
    """An argument of a reply, in the one spelling in which it is stored. Raises `ValueError`."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, dict) and "image" in value:
        return _spelled_image(value)
    if not isinstance(value, dict) or len(value) != 1 or not value.keys() <= _RANGES.keys():
        raise ValueError(
            f"{repr(value)[:40]} is no argument; give a buffer's name, null, an image, or one of "
            f'{", ".join(_RANGES)} with its value, as in {{"i32": 128}}'
        )
    [(kind, given)] = value.items()
    if not isinstance(given, list) or kind == "local":
        return {kind: _number(kind, given)}
    if len(given) not in _VECTOR_WIDTHS:
        raise ValueError(f"a vector has 2, 3, 4, 8 or 16 elements, not {len(given)}")
    return {kind: [_number(kind, each) for each in given]}


def _number(kind: str, number: Any) -> int | float:
    (low, high), is_float = _RANGES[kind], kind.startswith("f")
    if type(number) not in ((int, float) if is_float else (int,)) or not low <= number <= high:
        raise ValueError(f"{kind} takes a {'' if is_float else 'whole '}number from {low} to {high}")
    return float(number) if is_float else int(number)


def _spelled_image(given: dict[str, Any]) -> dict[str, Any]:
    if unknown := given.keys() - _IMAGE_KEYS:
        raise ValueError(
            f"an image has no key {min(unknown)[:40]!r}; {suggestion(min(unknown), _IMAGE_KEYS)}"
        )
    if not isinstance(given["image"], str):
        raise ValueError("`image` takes the name of an array or of a scratch buffer")
    for key, size in (("width", given.get("width")), ("height", given.get("height", 1))):
        if type(size) is not int or not 1 <= size < 2**31:
            raise ValueError(f"an image's `{key}` counts texels; give a whole number from 1 to {2**31 - 1}")
    if type(channels := given.get("channels", 4)) is not int or channels not in (1, 2, 4):
        raise ValueError("an image has 1, 2 or 4 `channels`")
    if given.get("type", "f32") not in IMAGE_TYPES:
        raise ValueError(f"an image's `type` is one of {', '.join(IMAGE_TYPES)}")
    return {key: given[key] for key in _IMAGE_KEYS if key in given and (key, given[key]) != ("channels", 4)}


def argument(stored: str | dict[str, Any] | None) -> Argument:
    if not isinstance(stored, dict):
        return stored
    if "image" in stored:
        return Image(stored["image"], **{key: value for key, value in stored.items() if key != "image"})
    [(kind, value)] = stored.items()
    return Scalar(kind, tuple(value) if isinstance(value, list) else value)


def typed(given: Argument, arrays: Arrays) -> Argument:
    """An image without a `type` takes its array's. Over scratch, it takes the one that all operands have."""
    if not isinstance(given, Image) or given.type:
        return given
    own = arrays.by_name.get(given.buffer)
    types = {SHORT_TYPES.get(each.type, "") for each in ([own] if own else arrays.operands)}
    return given._replace(type=types.pop()) if len(types) == 1 and types <= {*IMAGE_TYPES} else given


def fault_in(launch: Launch, sizes: Mapping[str, int], constant: Collection[str]) -> str | None:
    """Given the bytes of each buffer that it may have, and the names of those that it only reads."""
    for name in launch.buffers:
        if name not in sizes:
            return f"no buffer {name[:40]!r} here; {suggestion(name, sizes)}"
    for image in launch.images:
        name = image.buffer
        if not image.type:
            return f"give the image over {name!r} a `type`, one of {', '.join(IMAGE_TYPES)}"
        if image.bytes > sizes[name]:
            return f"the {image} takes {image.bytes} bytes, but {name!r} has only {sizes[name]}"
        forms = {each for each in launch.images if each.buffer == name} | {name} & {*launch.arguments}
        if image.height and len(forms) > 1 and name not in constant:
            return (
                f"a 2D image is a copy, so a launch that may write {name!r} can have it in only one form; "
                "split the launch, or leave out `height`"
            )
    return None
