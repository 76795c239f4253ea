"""The sizes that follow from a layer and a config with an intrinsic."""

from math import gcd, prod

from tilewatch.kernels.config import SUBGROUP_THREADS, Config
from tilewatch.kernels.tiling import ELEMENT_BYTES, OUTPUT_BYTES, ceil_div, round_up
from tilewatch.workloads.layer import Layer

CHUNK_BYTES = 16
_WIDEST_PANEL_BYTES = 128
# A swizzle repeats after eight rows of a panel, and each tile starts a repeat.
_SWIZZLE_BYTES = 8 * _WIDEST_PANEL_BYTES
_SUM_BYTES = 4


def product_loops(layer: Layer) -> tuple[str, str, str]:
    """The names of the rows, the columns and the reduction."""
    return ("m", "n", "k") if layer.op == "matmul" else ("pixels", "oc", "ic")


class TensorTiling:
    """The layer as `batch` products of `rows` x `length` inputs by `length` x `columns` weights."""

    def __init__(self, layer: Layer, config: Config) -> None:
        self.layer, self.config = layer, config
        self.element_bytes = ELEMENT_BYTES[layer.dtype]
        self.batch, *pixels, self.columns = layer.output_loops.values()
        self.rows, self.length = prod(pixels), layer.reduction_length
        rows, columns, reduction = product_loops(layer)
        self.subgroup_rows, self.subgroup_columns = config.subgroup_tile[rows], config.subgroup_tile[columns]
        self.across, self.down = config.workgroup[0] // SUBGROUP_THREADS, config.workgroup[1]
        self.group_rows = self.down * self.subgroup_rows
        self.group_columns = self.across * self.subgroup_columns
        self.threads = prod(config.workgroup) * config.reduction_threads
        self.step = config.tile(reduction)
        self.depth = self.step * config.reduction_threads  # reduction indices in one stage
        self.steps = ceil_div(self.length, self.depth * config.split_reduction)
        self.stages = min(config.staging_depth, self.steps)
        self.row_tiles = ceil_div(self.rows, self.group_rows)
        self.column_tiles = ceil_div(self.columns, self.group_columns)
        self.groups = self.batch * self.row_tiles * self.column_tiles * config.split_reduction
        self.weight_matrices = self.batch if layer.op == "matmul" else 1

    @property
    def weights_by_row(self) -> bool:
        """Whether a stage holds weights as reduction x columns, and not the other way round."""
        if self.config.weight_layout == "packed":
            return self.config.intrinsic == "fma"
        return self.config.weight_layout == "plain" and not self.layer.transpose_b

    @property
    def weight_tile(self) -> tuple[int, int]:
        """The rows of a stage's weights, and the bytes of each."""
        rows, width = (self.depth, self.group_columns)[:: 1 if self.weights_by_row else -1]
        return rows, width * self.element_bytes

    @property
    def input_panel(self) -> int:
        """Bytes in a row of the panels into which a staged tile is cut."""
        return gcd(self.depth * self.element_bytes, _WIDEST_PANEL_BYTES)

    @property
    def weight_panel(self) -> int:
        if not self.weights_by_row:
            return self.input_panel
        if self.config.intrinsic == "fma":
            return self.weight_tile[1]
        # A wgmma starts at the edge of a panel.
        width = self.subgroup_columns if self.config.intrinsic == "wgmma" else self.group_columns
        return gcd(width * self.element_bytes, _WIDEST_PANEL_BYTES)

    @property
    def weights_at(self) -> int:
        return round_up(self.group_rows * self.depth * self.element_bytes, _SWIZZLE_BYTES)

    @property
    def stage_bytes(self) -> int:
        return self.weights_at + round_up(prod(self.weight_tile), _SWIZZLE_BYTES)

    @property
    def result_bytes(self) -> int:
        """Of one output of the first launch."""
        return OUTPUT_BYTES[self.layer.dtype] if self.config.split_reduction == 1 else _SUM_BYTES

    @property
    def exchange_pitch(self) -> int:
        """Elements from one row of outputs in local memory to the next. The gap spreads them over banks."""
        return self.group_columns + 8

    @property
    def alignment(self) -> int:
        """Copies are faster to whole lines of banks, and wgmma swizzles by the bits of the address itself."""
        return _SWIZZLE_BYTES if self.config.intrinsic == "wgmma" else _WIDEST_PANEL_BYTES

    @property
    def local_bytes(self) -> int:
        """The stages, and then the outputs, use the same memory. Aligning it costs one alignment more."""
        slices = self.config.reduction_threads
        each = self.result_bytes if slices == 1 else slices * _SUM_BYTES
        outputs = self.group_rows * self.exchange_pitch * each
        return max(self.stages * self.stage_bytes, outputs) + self.alignment

    @property
    def weights_buffer_count(self) -> int:
        if self.config.weight_layout != "packed":
            return self.weight_matrices * self.length * self.columns
        padded_length = self.steps * self.config.split_reduction * self.depth
        return self.weight_matrices * padded_length * self.column_tiles * self.group_columns
