"""Everything that walk-order selection reads, besides the workgroup size. Each is a target override."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from heuristics.checks import MAX_NUMBER, check_name, check_number, check_switch

# Axes from fastest to slowest, in the order of Intel's numbering.
ORDERS = ("XYZ", "XZY", "YXZ", "ZXY", "YZX", "ZYX")
LAYOUTS = ("X", "TileY", "QuadTile")
IDS_USED = ("none", "x", "xy", "xyz")
OFF, ON, PLATFORM_DECIDES = range(3)


class Settings(NamedTuple):
    # The kernel. Accesses are counted in instructions.
    ids_used: str = "xyz"
    typed: int = 0
    untyped: int = 0
    accesses_1d: int = 0
    accesses_2d: int = 0
    accesses_slm: int = 0
    prefers_linear: bool = False
    needed_layout: str | None = None
    disable_order_opts: bool = False
    force_tile_y: bool = False
    order_override: str | None = None
    # An order that the kernel requests, as the rank of each axis; 0 is fastest, and all 0 is no request.
    rank_x: int = 0
    rank_y: int = 0
    rank_z: int = 0

    # The platform.
    platform_hw_ids: bool = True
    driver_hw_ids: bool = True
    platform_default_tile_y: bool = True

    # The compiler's flags, under Intel's names.
    SetDefaultTileYWalk: bool = True
    UseTiledCSThreadOrder: bool = True
    EnableHWGenerateThreadIDForTileY: bool = True
    EnableNonOCLWalkOrderSel: bool = True
    ForceLinearWalkOnLinearUAV: bool = False
    KeepTileYForFlattened: int = PLATFORM_DECIDES  # every platform: off
    EnableNewTileYCheck: int = PLATFORM_DECIDES  # every platform: on
    ForceTileY: bool = False
    OverrideCsWalkOrderEnable: bool = False
    OverrideCsWalkOrder: int = 0
    OverrideCsTileLayoutEnable: bool = False
    OverrideCsTileLayout: int = 0

    @property
    def capable(self) -> bool:
        """Whether the hardware can generate local IDs."""
        return self.platform_hw_ids and self.driver_hw_ids

    def overridden(self, options: Mapping[str, Any]) -> "Settings":
        """Raises `Unsupported` for a bad value. Names that are no setting are ignored."""
        known = {name: value for name, value in options.items() if name in self._field_defaults}
        for name, value in known.items():
            if name in _NAMES:
                check_name(name, value, _NAMES[name])
            elif isinstance(self._field_defaults[name], bool):
                check_switch(name, value)
            else:
                check_number(name, value, least=0, most=_LARGEST.get(name, MAX_NUMBER))
        return self._replace(**known)


_NAMES = {"ids_used": IDS_USED, "needed_layout": LAYOUTS, "order_override": ORDERS}
_LARGEST = {
    "rank_x": 2,
    "rank_y": 2,
    "rank_z": 2,
    "KeepTileYForFlattened": PLATFORM_DECIDES,
    "EnableNewTileYCheck": PLATFORM_DECIDES,
    "OverrideCsWalkOrder": len(ORDERS) - 1,
    "OverrideCsTileLayout": LAYOUTS.index("TileY"),
}
