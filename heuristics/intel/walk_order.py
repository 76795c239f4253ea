"""Which local ID (x, y, z) each lane of a workgroup gets."""

from typing import NamedTuple

from heuristics.arithmetic import is_power_of_two
from heuristics.intel.settings import LAYOUTS, OFF, ON, ORDERS, Settings

Size = tuple[int, int, int]

_PREFERRED_ORDERS = {"TileY": ("YXZ", "YZX"), "X": ("XYZ", "XZY", "YZX")}
_FEW_2D_ACCESSES = 5


class Walk(NamedTuple):
    layout: str
    order: str
    why: str
    # Whether the hardware generates the IDs. A config cannot ask for this.
    hardware_ids: bool = False


def select(size: Size, settings: Settings) -> Walk:
    if settings.rank_x or settings.rank_y or settings.rank_z:
        return _requested(size, settings)
    if settings.needed_layout == "QuadTile":
        return Walk("QuadTile", "XYZ", "the kernel needs quads")

    walk = _first_guess(size, settings)
    tiled_without_ids = walk.layout == "TileY" and not settings.EnableHWGenerateThreadIDForTileY
    if not settings.capable or settings.ids_used == "none" or tiled_without_ids:
        return walk
    return _overridden(_refined(walk, size, settings), size, settings)


def legal_order(size: Size, rank_x: int, rank_y: int) -> str | None:
    """The order with these ranks, if the hardware can generate it. Intel never reads the rank of z."""
    fastest, second = ("X" if rank_x == rank else "Y" if rank_y == rank else "Z" for rank in (0, 1))
    return next(
        (order for order in ORDERS if order[:2] == fastest + second and _generable(order, size)), None
    )


def _requested(size: Size, settings: Settings) -> Walk:
    order = legal_order(size, settings.rank_x, settings.rank_y)
    if order is None or not settings.capable:
        return _linear("the hardware cannot generate the requested order")
    return Walk("X", order, "the kernel requests it", hardware_ids=settings.ids_used != "none")


def _first_guess(size: Size, settings: Settings) -> Walk:
    x, y, _ = size
    if _linear_required(settings):
        return _linear("the kernel asks for a linear walk")
    tiles_by_default = settings.platform_default_tile_y and settings.driver_hw_ids
    if settings.SetDefaultTileYWalk and tiles_by_default and is_power_of_two(x):
        return _tiled("the platform tiles by default")
    mostly_images = settings.typed >= settings.untyped
    if settings.UseTiledCSThreadOrder and mostly_images and y % 4 == 0 and not settings.disable_order_opts:
        return _tiled("buffer accesses do not outnumber image accesses")
    return _linear("nothing calls for tiles")


def _refined(walk: Walk, size: Size, settings: Settings) -> Walk:
    x, y, z = size
    used = (x, y if settings.ids_used != "x" else 1, z if settings.ids_used == "xyz" else 1)
    if walk.layout == "TileY" and not is_power_of_two(y):
        walk = _linear(f"a height of {y} is no power of two")
    elif walk.layout == "TileY" and used[1:] == (1, 1):
        walk = _linear("only x varies")

    if _linear_required(settings) or not settings.EnableNonOCLWalkOrderSel:
        return _plain_walk(size, used)
    if walk.layout == "TileY" and settings.ids_used == "xy" and _mostly_linear_accesses(settings):
        walk = _linear("tiles would break up accesses to row-major buffers")
    for order in _PREFERRED_ORDERS[walk.layout]:
        if _generable(order, size):
            return walk._replace(order=order, hardware_ids=True)
    return _linear("the hardware can generate no preferred order at this size")


def _plain_walk(size: Size, used: Size) -> Walk:
    """A lone long axis goes last, where the hardware accepts any size."""
    why = "only a linear walk is allowed"
    if used[1] == used[2] == 1:
        return Walk("X", "YZX", why, hardware_ids=True)
    if used[0] == used[2] == 1:
        return Walk("X", "XZY", why, hardware_ids=True)
    return Walk("X", "XYZ", why, hardware_ids=_generable("XYZ", size))


def _overridden(walk: Walk, size: Size, settings: Settings) -> Walk:
    def reordered(walk: Walk, order: str, why: str) -> Walk:
        return Walk(walk.layout, order, why, hardware_ids=_generable(order, size))

    if settings.ForceTileY or settings.force_tile_y:
        walk = reordered(walk._replace(layout="TileY"), "YXZ", "tiles are forced")
    if settings.order_override:
        walk = reordered(walk, settings.order_override, "order_override sets the order")
    if settings.OverrideCsWalkOrderEnable:
        walk = reordered(walk, ORDERS[settings.OverrideCsWalkOrder], "OverrideCsWalkOrder sets the order")
    if settings.OverrideCsTileLayoutEnable:
        layout = LAYOUTS[settings.OverrideCsTileLayout]
        walk = walk._replace(layout=layout, why="OverrideCsTileLayout sets the layout")
    return walk


def _linear_required(settings: Settings) -> bool:
    preferred = settings.capable and settings.prefers_linear and settings.KeepTileYForFlattened != ON
    return preferred or settings.needed_layout == "X"


def _mostly_linear_accesses(settings: Settings) -> bool:
    if settings.ForceLinearWalkOnLinearUAV and settings.accesses_1d > 0:
        return True
    return (
        settings.EnableNewTileYCheck != OFF
        and settings.SetDefaultTileYWalk
        and settings.accesses_2d <= _FEW_2D_ACCESSES
        and settings.accesses_1d + settings.accesses_slm // 4 > settings.accesses_2d
    )


def _generable(order: str, size: Size) -> bool:
    return all(is_power_of_two(size["XYZ".index(axis)]) for axis in order[:2])


def _linear(why: str) -> Walk:
    return Walk("X", "XYZ", why)


def _tiled(why: str) -> Walk:
    return Walk("TileY", "YXZ", why)
