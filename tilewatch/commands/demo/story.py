"""The demo's commits, oldest first."""

from typing import Literal, NamedTuple

from tilewatch.commands.demo import variants
from tilewatch.commands.demo.variants import Variant
from tilewatch.model.settings import AUTO_TARGET

# `planted` is a regression on any device, and `fix` undoes one. What a `replay` does depends on the device.
Kind = Literal["harmless", "planted", "fix", "improvement", "replay"]


class Chapter(NamedTuple):
    subject: str
    kind: Kind = "harmless"
    # The target whose choices it is meant to change.
    target: str | None = None
    adds: tuple[Variant, ...] = ()
    removes: tuple[Variant, ...] = ()
    readme: str = ""
    # Bumps the version and tags the commit. The last release has the real package's version.
    release: bool = False


STORY = (
    Chapter(
        "Import the tiling heuristics",
        adds=(
            variants.HALVINGS_BY_LOOP,
            variants.BIT_TRICKS,
            variants.BARE_NUMBERS,
            variants.UNTILED_DEPTHWISE,
            variants.OLD_G78_BLOCKS,
        ),
        readme="# Tiling heuristics\n\nA scratch history made by `tilewatch demo`.\n",
        release=True,
    ),
    Chapter("Compute halvings by shifting", removes=(variants.HALVINGS_BY_LOOP,)),
    Chapter("Tile depthwise convolutions", "improvement", AUTO_TARGET, removes=(variants.UNTILED_DEPTHWISE,)),
    Chapter(
        "Tile every parallel loop in the fallback", "replay", "adreno-2021", adds=(variants.BATCH_LOOP_TILED,)
    ),
    Chapter(
        "Say how to ask for a config",
        readme="\n`python -m heuristics` reads one JSON request per line and prints one reply per line.\n",
    ),
    Chapter(
        "Stop tiling the batch loop in the fallback",
        "replay",
        "adreno-2021",
        removes=(variants.BATCH_LOOP_TILED,),
    ),
    Chapter("Leave matmul tiling to the driver", "planted", AUTO_TARGET, adds=(variants.UNTILED_MATMULS,)),
    Chapter("Spell out two bit tricks", removes=(variants.BIT_TRICKS,)),
    Chapter(
        "Scale convolution tiles by the input's width",
        "replay",
        "mali",
        adds=(variants.BUDGET_FROM_INPUT_WIDTH,),
    ),
    Chapter("Bring back matmul tiles", "fix", AUTO_TARGET, removes=(variants.UNTILED_MATMULS,)),
    Chapter(
        "Scale convolution tiles by the accumulator's width",
        "replay",
        "mali",
        removes=(variants.BUDGET_FROM_INPUT_WIDTH,),
    ),
    Chapter("Release {version}", release=True),
    Chapter(
        "Prune the narrow rows of the Mali table", "replay", "mali-2021", adds=(variants.NO_NARROW_MALI_ROWS,)
    ),
    Chapter(
        "Rework the G78's f16 convolution blocks", "replay", "valhall-g78", removes=(variants.OLD_G78_BLOCKS,)
    ),
    Chapter(
        "Keep tiled lanes for kernels that read buffers",
        "replay",
        "intel",
        adds=(variants.TILED_LANES_ON_BUFFERS,),
    ),
    Chapter("Name the thread budgets", removes=(variants.BARE_NUMBERS,)),
    Chapter(
        "Restore the narrow rows of the Mali table",
        "replay",
        "mali-2021",
        removes=(variants.NO_NARROW_MALI_ROWS,),
    ),
    Chapter(
        "Walk columns first instead of tiling lanes",
        "replay",
        "intel",
        adds=(variants.COLUMNS_FIRST,),
        removes=(variants.TILED_LANES_ON_BUFFERS,),
    ),
    Chapter("Walk row-major buffers linearly again", "replay", "intel", removes=(variants.COLUMNS_FIRST,)),
    Chapter("Simplify strided convolutions", "planted", AUTO_TARGET, adds=(variants.UNTILED_STRIDES,)),
    Chapter("Release {version}", release=True),
)
