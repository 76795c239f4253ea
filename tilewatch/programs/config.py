"""The `config` kind: tile and workgroup sizes, for which tilewatch generates the kernel."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

from tilewatch.kernels import space
from tilewatch.kernels.adapting import as_built, packs_an_activation
from tilewatch.kernels.config import Config
from tilewatch.kernels.generate import plan_kernel
from tilewatch.kernels.legality import check_config, check_device
from tilewatch.model.errors import IllegalProgram, suggestion
from tilewatch.model.hardware import DeviceInfo, Limits
from tilewatch.programs.program import Program, Values, Words
from tilewatch.workloads.dense.layer import DenseLayer
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.plan import Plan

if TYPE_CHECKING:
    from tilewatch.programs.choices import Choice, Chooser


def dense(layer: Layer) -> DenseLayer:
    if not isinstance(layer, DenseLayer):
        raise IllegalProgram(
            f'no kernel is generated for {layer.op}; reply with a "program", or "unsupported"'
        )
    return layer


class ConfigProgram(Config):
    """Its key is the config itself, so nothing more is stored."""

    kind: ClassVar[str] = "config"
    origin: ClassVar[None] = None
    sources: ClassVar[Mapping[str, str]] = {}
    words: ClassVar[Words] = Words(
        noun="a config",
        fields="Config",
        spelling="Config, without the fields that have their default:",
        source="The OpenCL C that this version of tilewatch generates for the device.",
    )

    @property
    def half_sums(self) -> bool:
        return self.native_half

    def check(self, layer: Layer, limits: Limits) -> None:
        check_config(dense(layer), self, limits)

    def check_device(self, layer: Layer, device: DeviceInfo) -> None:
        check_device(dense(layer), self, device)

    def plan(self, layer: Layer, device: DeviceInfo) -> Plan:
        return plan_kernel(dense(layer), self, device)

    def changes_from(self, before: Self) -> list[str]:
        old, new = before.flat(), self.flat()
        return [field for field in old | new if old.get(field) != new.get(field)]

    def diff_from(self, before: Program) -> str:
        return ""

    def values_in(self, before: Program, fields: Sequence[str]) -> dict[str, Any]:
        old = before.flat()
        return {field: old.get(field) for field in fields}

    def varied(self, changes: Sequence[Values], chooser: "Chooser") -> list["Choice"]:
        return [self._chosen(self._fields_with(values), chooser) for values in changes]

    def edited(self, written: Values, chooser: "Chooser") -> "Choice":
        """`{"thread_tile": {"m": 4}}` leaves the other loops as they were."""
        whole = self.to_json()
        values: dict[str, Any] = {}
        for name, value in written.items():
            parts = {f"{name}.{key}": each for key, each in value.items()} if isinstance(value, dict) else {}
            values |= parts or {name: value}
        for name in values:
            field, _, loop = name.partition(".")
            if field not in whole or bool(loop) != isinstance(whole[field], dict):
                raise IllegalProgram(f"a config has no field {name!r}; {suggestion(name, self.flat())}")
        return chooser.take(self.parse(self._fields_with(values), dense(chooser.layer)))

    def carried_over(self, chooser: "Chooser") -> "Choice":
        return self._chosen(self.to_json(), chooser)

    def _fields_with(self, values: Values) -> dict[str, Any]:
        """None removes a loop's entry."""
        fields = self.to_json()
        for name, value in values.items():
            field, _, loop = name.partition(".")
            if not loop:
                fields[field] = value
            elif value is None:
                fields[field].pop(loop, None)
            else:
                fields[field][loop] = value
        return fields

    def _chosen(self, fields: dict[str, Any], chooser: "Chooser") -> "Choice":
        try:
            return chooser.take(self.parse(fields, dense(chooser.layer)))
        except IllegalProgram as error:
            return chooser.refuse(error)

    @property
    def spelling(self) -> str:
        return self.key

    def stated_fields(self) -> dict[str, Any]:
        stated = self.model_dump(exclude_defaults=True)
        return {name: value for name, value in self.flat().items() if name.partition(".")[0] in stated}

    def outline(self, layer: Layer) -> None:
        return None

    def notes(self, layer: Layer) -> list[str]:
        if not packs_an_activation(dense(layer), self):
            return []
        lost = ", and without int8_dot" if self.int8_dot != as_built(dense(layer), self)[1].int8_dot else ""
        return [f"The second operand is an activation, so this config runs on it unpacked{lost}."]


class ConfigSpace:
    def starting_points(self, layer: Layer, device: DeviceInfo) -> list[ConfigProgram]:
        return [ConfigProgram.from_key(config.key) for config in space.starting_configs(dense(layer), device)]

    def neighbours(self, layer: Layer, program: Config, device: DeviceInfo) -> list[ConfigProgram]:
        return [
            ConfigProgram.from_key(config.key) for config in space.neighbours(dense(layer), program, device)
        ]

    def program_of(self, key: str) -> ConfigProgram | None:
        """None for the key of another kind."""
        return ConfigProgram.from_key(key) if key.startswith("{") else None
