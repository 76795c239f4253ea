"""How one layer is tiled and launched: what a heuristic chooses and a kernel obeys."""

from functools import cached_property, lru_cache
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StrictBool, ValidationError

from tilewatch.model.errors import IllegalProgram, describe_invalid, suggestion
from tilewatch.model.files import canonical_json
from tilewatch.workloads.dense.layer import DenseLayer

WalkOrder = Literal["XYZ", "XZY", "YXZ", "ZXY", "YZX", "ZYX"]
LaneLayout = Literal["X", "TileY", "QuadTile"]
WeightLayout = Literal["plain", "transposed", "packed"]
Intrinsic = Literal["mma", "wgmma", "fma"]

# The lanes that execute an intrinsic together.
SUBGROUP_THREADS = 32

Size = Annotated[int, Field(strict=True, ge=1, le=2**20)]


class Config(BaseModel):
    """Every field added later needs a default that keeps the behaviour of configs without it."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    workgroup: tuple[Size, Size, Size]
    thread_tile: dict[str, Size]
    walk_order: WalkOrder = "XYZ"
    lane_layout: LaneLayout = "X"
    # The loops that x, y and z share out; null for an axis with none. Default: innermost loops first.
    thread_axes: tuple[str | None, str | None, str | None] | None = None
    # Iterations that one workgroup covers. Default, per loop: its axis's threads times the thread tile.
    workgroup_tile: dict[str, Size] = {}
    # Elements per load along the innermost output loop. Default: 4, 2 or 1, as the thread tile allows.
    vector_width: Annotated[int, Field(strict=True, ge=1, le=16)] | None = None
    # Pipeline stages of input tiles in local memory; 0 reads global memory directly.
    staging_depth: Annotated[int, Field(strict=True, ge=0, le=8)] = 0
    # With 0, tiles are stored in the stage that loads them, which takes one more buffer.
    store_stage: Annotated[int, Field(strict=True, ge=0, le=1)] = 1
    weight_layout: WeightLayout = "plain"
    weights_as_image: StrictBool = False
    native_half: StrictBool = False
    int8_dot: StrictBool = False
    # i8: multiply with the dot products of AVX2 or AVX-512, if the device has them.
    x86_dot: StrictBool = False
    # Workgroups that share the reduction of one output tile. A second launch adds their parts.
    split_reduction: Size = 1
    # Copies of `workgroup`, within one launched workgroup, that share the reduction.
    reduction_threads: Size = 1
    # Depthwise: hold one row of the filter and slide it along the tile, on a GPU as on a CPU.
    sliding_filter: StrictBool = False
    # The instruction that multiplies. With one, subgroups share out the loops, and not single threads.
    intrinsic: Intrinsic | None = None
    # With an intrinsic: the rows and columns of the output that one subgroup holds.
    subgroup_tile: dict[str, Size] = {}
    # With an intrinsic: the row tiles that workgroups go down before they move to the next columns.
    workgroup_band: Size = 1

    @classmethod
    def parse(cls, fields: object, layer: DenseLayer) -> Self:
        """The normalized config for JSON from outside. Raises `IllegalProgram`."""
        return cls._validated(fields).normalized(layer)

    @classmethod
    @lru_cache(maxsize=1 << 16)
    def from_key(cls, key: str) -> Self:
        return cls.model_validate_json(key)

    @classmethod
    def _validated(cls, fields: object) -> Self:
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            raise IllegalProgram(describe_invalid(error, cls.model_fields)) from None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Config) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    @cached_property
    def key(self) -> str:
        """JSON without default values, so that stored keys outlive the addition of a field."""
        return canonical_json(self.model_dump(exclude_defaults=True))

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def tile(self, loop: str) -> int:
        return self.thread_tile.get(loop, 1)

    def output_loops(self, layer: DenseLayer) -> dict[str, int]:
        """The loops of the layer's piece, with `oh` and `ow` flattened if this config names `pixels`."""
        loops = layer.piece.output_loops
        if "oh" in loops and ("pixels" in self.thread_tile or "pixels" in self.subgroup_tile):
            return {"b": loops["b"], "pixels": loops["oh"] * loops["ow"], "oc": loops["oc"]}
        return loops

    def axis_loops(self, layer: DenseLayer) -> tuple[str | None, ...]:
        """The loop that each of x, y and z shares out."""
        return self.thread_axes or self._default_axes(layer)

    def threads_on(self, layer: DenseLayer, loop: str) -> int:
        return dict(zip(self.axis_loops(layer), self.workgroup, strict=True)).get(loop, 1)

    def group_tile(self, layer: DenseLayer, loop: str) -> int:
        return self.workgroup_tile.get(loop) or self._one_pass(layer, loop)

    def vector(self, layer: DenseLayer) -> int:
        return self.vector_width or self._default_vector(layer)

    def _one_pass(self, layer: DenseLayer, loop: str) -> int:
        threads = self.threads_on(layer, loop)
        if loop not in self.subgroup_tile:
            return threads * self.tile(loop)
        lanes = SUBGROUP_THREADS if loop == self.axis_loops(layer)[0] else 1
        return threads // lanes * self.subgroup_tile[loop]

    def _default_axes(self, layer: DenseLayer) -> tuple[str, ...]:
        return tuple(reversed(self.output_loops(layer)))[:3]

    def _default_vector(self, layer: DenseLayer) -> int:
        tile = self.tile(next(reversed(layer.output_loops)))
        return next(width for width in (4, 2, 1) if tile % width == 0)

    def normalized(self, layer: DenseLayer) -> Self:
        """The one spelling of this config: every loop in `thread_tile`, and no default spelt out."""
        loops = [*self.output_loops(layer)]
        tiled = [*loops, layer.reduction_loop] if layer.reduction_loop else loops
        axes = [loop for loop in self.thread_axes or () if loop is not None]
        _check_loops("thread_tile", [*self.thread_tile], tiled)
        _check_loops("workgroup_tile", [*self.workgroup_tile], loops)
        _check_loops("subgroup_tile", [*self.subgroup_tile], loops)
        _check_loops("thread_axes", axes, loops)
        if len(set(axes)) < len(axes):
            raise IllegalProgram("thread_axes: a loop can have one axis at most")
        return self.replace(
            thread_tile={loop: self.tile(loop) for loop in tiled},
            thread_axes=None if self.thread_axes == self._default_axes(layer) else self.thread_axes,
            workgroup_tile={
                loop: size
                for loop, size in self.workgroup_tile.items()
                if size != self._one_pass(layer, loop)
            },
            vector_width=None if self.vector_width == self._default_vector(layer) else self.vector_width,
        )

    def replace(self, **fields: object) -> Self:
        """A validated copy. Not `model_copy`, which would carry the cached key along."""
        return self._validated({field: getattr(self, field) for field in Config.model_fields} | fields)

    def flat(self) -> dict[str, Any]:
        """Field values under dotted names such as `thread_tile.m`."""
        flat: dict[str, Any] = {}
        for field, value in self.to_json().items():
            if isinstance(value, dict):
                flat.update({f"{field}.{loop}": size for loop, size in value.items()})
            else:
                flat[field] = value
        return flat


def _check_loops(field: str, named: list[str], known: list[str]) -> None:
    for loop in named:
        if loop not in known:
            raise IllegalProgram(f"{field}: no loop {loop[:40]!r} here; {suggestion(loop, known)}")
