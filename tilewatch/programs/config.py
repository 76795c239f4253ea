"""The `config` kind: tile and workgroup sizes, for which tilewatch generates the kernel."""

from collections.abc import Mapping
from typing import Any

from tilewatch.kernels.config import Config, config_from_key, parse_config, with_flat_fields
from tilewatch.kernels.generate import plan_kernel
from tilewatch.kernels.legality import check_config, check_device
from tilewatch.kernels.space import neighbours, starting_configs
from tilewatch.programs.base import Ask
from tilewatch.workloads.layer import Layer


class ConfigKind:
    from_key = staticmethod(config_from_key)
    parse = staticmethod(parse_config)
    check = staticmethod(check_config)
    check_device = staticmethod(check_device)
    plan = staticmethod(plan_kernel)
    starting_points = staticmethod(starting_configs)
    neighbours = staticmethod(neighbours)

    def owns(self, key: str) -> bool:
        return key.startswith("{")

    def vary(
        self, layer: Layer, program: Config, values: Mapping[str, Any], ask: Ask | None = None
    ) -> Config:
        return with_flat_fields(program, values, layer)

    def stated_fields(self, program: Config) -> dict[str, Any]:
        stated = program.model_dump(exclude_defaults=True)
        return {name: value for name, value in program.flat().items() if name.partition(".")[0] in stated}
