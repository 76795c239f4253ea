"""Command lines of MIOpenDriver, as people keep them, and as MIOPEN_ENABLE_LOGGING_CMD prints them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from tilewatch.workloads.differences import BIAS, FACTOR
from tilewatch.workloads.model_layers import NoLayer
from tilewatch.workloads.suites.listing import ListOptions, Row
from tilewatch.workloads.suites.logs.descriptors import convolution_fields, convolution_macs
from tilewatch.workloads.suites.logs.log import (
    CUT,
    DAMAGED,
    GRADIENT,
    HOW_TO_COUNT,
    NO_KERNEL,
    NO_PRODUCT,
    UNKNOWN,
    Call,
    Log,
)

_PROGRAM = r"""MIOpenDriver(?:\.exe)?["']?\s+(?=conv|\S+\s+-|\S+$)"""
_BARE_COMMAND = r"conv(?<![^\n]conv)\w*\s+--?[A-Za-z]\w*\s+\d"
_TAG = re.compile(r"\[LogCmd(Find)?")
_SHELL = re.compile(r"\s(?:#|\d?>|\||&)|;")
_WITHOUT_PRODUCTS = re.compile(
    r"bnorm|pool|lrn|activ|softmax|dropout|tensorop|reduce|ctc|sum|cat|rope|prelu|glu|getitem|kthvalue"
    r"|\w*(layernorm|groupnorm|adam|loss)"
)
_WITH_PRODUCTS = re.compile(r"(conv|gemm|CBAInfer)(|b?fp\d+|int\d+)")
_DTYPES = {"": "f32", "fp16": "f16", "bfp16": "bf16", "int8": "i8"}
# The first word of a call's arguments says who wrote it.
_TYPED, _LOGGED, _SEARCH = "typed", "logged", "search"
_ALWAYS_LOGGED = "nckHWyxpquvljmgFt"


def _flags(text: str) -> Mapping[str, tuple[str, str]]:
    """From words such as `n/batchsize=100`: by each spelling, the flag's letter and its default."""
    found = re.findall(r"(\S)/(\w+)=?(\S*)", text)
    return {word: (letter, value) for letter, name, value in found for word in (f"-{letter}", f"--{name}")}


_WINDOW_FLAGS = """
    c/in_channels=3 k/out_channels=32 H/in_h=32 W/in_w=32 y/fil_h=3 x/fil_w=3 p/pad_h=0 q/pad_w=0 r/pad_val
    u/conv_stride_h=1 v/conv_stride_w=1 l/dilation_h=1 j/dilation_w=1 g/group_count=1 z/pad_mode=default
    _/spatial_dim=2 !/in_d=32 @/fil_d=3 $/pad_d=0 #/conv_stride_d=1 ^/dilation_d=1
    I/in_layout O/out_layout f/fil_layout i/iter V/verify t/time w/wall
"""
_FLAGS = {
    "conv": _flags(
        _WINDOW_FLAGS
        + """n/batchsize=100 F/forw=0 m/mode=conv b/bias=0 M/math_type=-1 Z/tensor_vect=0 L/vector_length=1
        %/trans_output_pad_d=0 Y/trans_output_pad_h=0 X/trans_output_pad_w=0
        U/in_cast_type=-1 R/wei_cast_type=-1 T/out_cast_type=-1
        s/search S/solution P/printconv o/dump_output C/verification_cache G/gpualloc N/init_output_nan
        d/in_data e/weights a/in_bias D/dout_data &/tuning_policy"""
    ),
    "CBAInfer": _flags(
        _WINDOW_FLAGS + "n/batchsize=32 F/fusion_mode=0 m/activMode M/bnMode A/alpha B/beta G/gamma"
    ),
    "gemm": _flags(
        """m/a_h=256 n/b_w=256 k/a_w=256 b/batch_count=1 u/transA=0 v/transB=0 C/isColMajor=0
        A/alpha=1 B/beta=0 F/forw i/iter V/verify t/time"""
    ),
}
# By axis: the letters of its input size, filter size, padding, stride, dilation and output padding.
_AXES = {"d": "!@$#^%", "h": "HypulY", "w": "WxqvjX"}


@dataclass(frozen=True)
class _Command:
    values: Mapping[str, str]  # by letter, with the defaults
    given: frozenset[str]
    is_logged: bool

    def __getitem__(self, letter: str) -> int:
        if not re.fullmatch(r"\d{1,10}", value := self.values.get(letter, "0")):
            raise ValueError(f"-{letter} is {value[:20]!r}; write a whole number")
        return int(value)


def _calls_in(line: str) -> Iterator[Call]:
    pieces = re.split(_PROGRAM, line)
    if len(pieces) == 1 and re.match(_BARE_COMMAND, line):
        pieces.insert(0, "")
    yield from [CUT] * (line.count("[LogCmd") - len(pieces) + 1)
    for position, (before, piece) in enumerate(pairwise(pieces), 2):
        command, *rest = _SHELL.split(piece, maxsplit=1)
        driver, *words = command.split() or [""]
        if not driver or (position < len(pieces) and not rest):  # another process wrote into it
            yield CUT
        elif _WITH_PRODUCTS.fullmatch(driver):
            tags = _TAG.findall(before)
            yield Call(driver, " ".join([_TYPED if not tags else _SEARCH if tags[-1] else _LOGGED, *words]))
        else:
            yield Call(driver[:40])


def _searches(calls: Sequence[Call]) -> dict[Call, NoLayer]:
    """Find logs the call that it prepares. Its lines stand for the calls only if the file has no others."""
    writers = {call: call.arguments.partition(" ")[0] for call in calls if call.op.startswith("conv")}
    reason = NoLayer("it is the search for a kernel, and the calls have lines of their own", 0)
    has_calls = _LOGGED in writers.values()
    return {call: reason for call, writer in writers.items() if writer == _SEARCH and has_calls}


def _rows_of(call: Call, options: ListOptions) -> Iterator[Row]:
    if re.search(r"(?<!-)\$[\w{(]", f"{call.op} {call.arguments}"):
        raise ValueError("it has a shell variable; save the commands as the shell runs them, as with bash -x")
    if not (found := _WITH_PRODUCTS.fullmatch(call.op)):
        raise NoLayer(NO_PRODUCT, 0) if _WITHOUT_PRODUCTS.match(call.op) else NoLayer(UNKNOWN)
    driver, dtype = found.groups()
    command = _parsed(call.arguments, driver, options)
    if driver == "CBAInfer":
        # The name that is logged does not tell f16 from f32, so no layer is made of it.
        macs = 0 if command["F"] == 2 else command["n"] * convolution_macs(_sizes(command), False)
        raise NoLayer(NO_KERNEL if macs else NO_PRODUCT, macs)
    row = Row({"dtype": _DTYPES.get(dtype)}, options.values)
    if not command.given >= set("mnk" if driver == "gemm" else "nckHWyx"):
        row.notes.append("Sizes that a command does not give are MIOpenDriver's defaults.")
    yield from (_gemm if driver == "gemm" else _convolution)(row, command)


def _parsed(arguments: str, driver: str, options: ListOptions) -> _Command:
    writer, *words = arguments.split()
    flags, given = _FLAGS[driver], {}
    if writer == _TYPED and "," in arguments:
        raise ValueError(f"other cells follow the command; delete them. {HOW_TO_COUNT}")
    if len(words) % 2 or not all(word.startswith("-") for word in words[::2]):
        raise NoLayer(DAMAGED)
    for word, value in zip(words[::2], words[1::2], strict=True):
        if word in flags:
            given[flags[word][0]] = value
        elif not options.names(name := word.lstrip("-")):
            raise ValueError(
                f"unknown flag {word[:40]}; it might change the layer. If not, add --ignore {name[:40]}"
            )
    # The library writes each of its flags once, so that a default would only hide a cut.
    needed = set(_ALWAYS_LOGGED if driver == "conv" else "F")
    if writer != _TYPED and (not given.keys() >= needed or len(set(words[::2])) < len(words[::2])):
        raise NoLayer(DAMAGED)
    return _Command(dict(flags.values()) | given, frozenset(given), writer != _TYPED)


def _sizes(command: _Command) -> dict[str, int]:
    """In the words of oneDNN's descriptors. In either mode, -c, -H and -W are the input's."""
    transposed, groups = command.values["m"] == "trans", command["g"] or 1
    if command["_"] not in (2, 3):
        raise ValueError(f"--spatial_dim is {command['_']}; write 2 or 3")
    axes = {name: [command[letter] for letter in _AXES[name]] for name in "dhw"[-command["_"] :]}
    # The driver wants the filters of all groups, but the log of a transposed convolution has those of one.
    is_of_one_group = transposed and (command.is_logged or command["k"] % groups)
    sizes = {"g": groups, "ic": command["c"], "oc": command["k"] * (groups if is_of_one_group else 1)}
    is_undilated = any(all(axis[index] == 1 for axis in axes.values()) for index in (1, 4))
    mode = command.values["z"] if is_undilated and not transposed else "default"
    for name, (inputs, taps, padding, stride, dilation, extra) in axes.items():
        if 0 in (inputs, taps, stride, dilation):
            raise ValueError("a size, a stride or a dilation is 0; make it at least 1")
        padding = {"same": max(taps - (inputs % stride or stride), 0) // 2, "valid": 0}.get(mode, padding)
        reach = (taps - 1) * dilation + 1 - 2 * padding
        outputs = (inputs - 1) * stride + reach + extra if transposed else (inputs - reach) // stride + 1
        if outputs < 1:
            raise ValueError("the output would be empty; check the filter's size and the padding")
        axis = {"i": inputs, "o": outputs, "k": taps, "p": padding, "s": stride, "d": dilation - 1}
        sizes |= {key + name: size for key, size in axis.items()}
    return sizes


def _convolution(row: Row, command: _Command) -> Iterator[Row]:
    if command.values["m"] not in ("conv", "trans") or command["F"] > 7:
        raise ValueError("-m must be conv or trans, and -F at most 7")
    sizes, transposed = _sizes(command), command.values["m"] == "trans"
    macs = command["n"] * convolution_macs(sizes, transposed)
    passes = command["F"] or 7  # 1 is forward, 2 the gradient of the data, and 4 that of the weights
    if passes & 1:
        try:
            row.values |= convolution_fields(sizes, transposed, command["n"])
            if not row.get("dtype") or any(command.values[cast] != "-1" for cast in "URT"):
                raise NoLayer("no kernel for its type")
        except NoLayer as error:
            raise NoLayer(str(error), macs * passes.bit_count()) from None
        row.values |= {"batch": command["n"], "transposed": transposed}
        if row.get("dtype") == "f32" and command.values["M"] == "0":
            row.values["dtype"] = "tf32"
        if command["b"]:
            row.differs.append(BIAS)
        if transposed and command.is_logged and command["u"] * command["v"] > 1:
            row.differs.append("any output padding is left out, since the log lacks it")
        yield row
    if gradients := (passes & 6).bit_count():
        raise NoLayer(GRADIENT, gradients * macs)


def _gemm(row: Row, command: _Command) -> Iterator[Row]:
    if not row.get("dtype"):
        raise NoLayer("no kernel for its type", command["b"] * command["m"] * command["n"] * command["k"])
    # A column-major A B is, in the same memory, a row-major B A.
    m, n, transpose_a, transpose_b = (command[letter] for letter in ("nmvu" if command["C"] else "mnuv"))
    row.values |= {"op": "matmul", "batch": command["b"], "m": m, "n": n, "k": command["k"]}
    row.values |= {"transpose_a": transpose_a > 0, "transpose_b": transpose_b > 0}
    if not re.fullmatch(r"1\.?0* 0\.?0*", f"{command.values['A']} {command.values['B']}"):
        row.differs.append(FACTOR)
    yield row


MIOPEN = Log(
    "a list of MIOpenDriver commands",
    (_PROGRAM, r"\[LogCmd", _BARE_COMMAND),
    _calls_in,
    _rows_of,
    "Counts are commands in the whole file. MIOpen logs no matmuls, so they may not be all of a model.",
    _searches,
)
