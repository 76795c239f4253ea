"""Stands between a call and Triton, to record launches, override their params and follow the autotuner."""

import hashlib
import inspect
import re
import sys
import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

_OPTIONS = ("num_warps", "num_stages")
_CODE_IN = ("ptx", "amdgcn", "llir")
_DEBUG_SECTIONS = re.compile(r"^\s*\.section\s+\.debug", re.MULTILINE)
_LINE_INFORMATION = re.compile(r"//.*|^\s*(?:\.loc\b|\.file\b|\$L__(?:tmp|func_)|\.L(?:tmp|func_)).*", re.M)
# An integer this large is taken for an address, which differs from process to process.
_LEAST_ADDRESS = 1 << 40

_active: "Launches | None" = None
# By layer and autotuner. One cache for all would let the first layer's pick serve others of its key.
_picks: dict[tuple[str, object], dict[object, object]] = {}


@dataclass
class Launch:
    kernel: str
    params: dict[str, Any]  # constexpr arguments and options
    grid: list[int]
    arguments: dict[str, Any]  # the others. A tensor is there by its type
    code: str  # a digest of the device code; empty in Triton's interpreter
    sources: dict[str, str]  # of the kernel and the functions that it calls, by name


@dataclass
class Step:
    """One launch, or the candidates of an autotuned one."""

    launches: list[Launch]
    device_name: str  # what a profiler calls it
    candidates: list[str] = field(default_factory=list)


@dataclass
class Launches:
    """Unless it `tunes`, an autotuner takes its first candidate that compiles, so that all asks agree."""

    tunes: bool
    layer: str = ""
    overrides: dict[str, dict[str, Any]] = field(default_factory=dict)  # by kernel
    picked: dict[str, str] = field(default_factory=dict)  # by kernel
    steps: list[Step] | None = None  # it records while this is a list
    _candidates: list[Launch] | None = None  # those of the autotuner that is being recorded

    @contextmanager
    def intercepted(self) -> Iterator[None]:
        """In all threads, since autograd has its own."""
        global _active
        if "triton" in sys.modules:
            _intercept()
        _active = self
        try:
            yield
        finally:
            _active = None

    def launch(
        self, run: Callable[..., Any], kernel: Any, given: tuple[Any, ...], named: dict[str, Any]
    ) -> Any:
        overrides = self.overrides.get(kernel.fn.__name__, {})
        if self.steps is None and not overrides:
            return run(kernel, *given, **named)
        names = kernel.arg_names[: len(given)]
        given = tuple(overrides.get(name, value) for name, value in zip(names, given, strict=True))
        named = named | {name: value for name, value in overrides.items() if name not in names}
        compiled = run(kernel, *given, **named)
        if self.steps is not None and (self._candidates is not None or not named["warmup"]):
            launch = _launch_of(kernel, compiled, dict(zip(names, given, strict=True)), named)
            if self._candidates is None:
                self.steps.append(Step([launch], getattr(compiled, "name", "")))
            else:
                self._candidates.append(launch)
        return compiled

    def tune(self, run: Callable[..., Any], tuner: Any, given: tuple[Any, ...], named: dict[str, Any]) -> Any:
        if len(tuner.configs) < 2 or named.get("warmup"):
            return run(tuner, *given, **named)
        if self.tunes:
            tuner.cache = _picks.setdefault((self.layer, tuner), {})
            compiled = run(tuner, *given, **named)
            self.picked[tuner.base_fn.__name__] = _spelling(tuner.best_config)
            return compiled
        tuner.nargs = dict(zip(tuner.arg_names, given, strict=False))
        configs = tuner.prune_configs(named)
        candidates: list[Launch] = []
        self._candidates = candidates
        every, steps = tuner.configs, self.steps
        try:
            working = [config for config in configs if _compiles(tuner, config, given, named)]
            tuner.configs, self.steps = (working or configs)[:1], None
            compiled = run(tuner, *given, **named)
        finally:
            tuner.configs, self.steps, self._candidates = every, steps, None
        if steps is not None:
            steps.append(Step(candidates, getattr(compiled, "name", ""), [*map(_spelling, configs)]))
        return compiled


def _compiles(tuner: Any, config: Any, given: tuple[Any, ...], named: dict[str, Any]) -> bool:
    """And fits the device. The autotuner passes over one that does not."""
    triton = sys.modules["triton"]
    try:
        compiled = tuner.fn.run(*given, **named | {"warmup": True}, **config.all_kwargs())
        if compiled is not None:
            compiled._init_handles()
    except triton.TritonError:
        return False
    return True


def _intercept() -> None:
    runtime = sys.modules["triton"].runtime
    interpreter = sys.modules.get("triton.runtime.interpreter")
    _wrap(runtime.JITFunction, Launches.launch)
    _wrap(runtime.Autotuner, Launches.tune)
    if interpreter:
        _wrap(interpreter.InterpretedFunction, Launches.launch)


def _wrap(kind: Any, through: Callable[..., Any]) -> None:
    if (plain := kind.run).__module__ != __name__:

        def run(kernel: Any, /, *given: Any, **named: Any) -> Any:
            return (
                through(_active, plain, kernel, given, named) if _active else plain(kernel, *given, **named)
            )

        kind.run = run


def _spelling(config: Any) -> str:
    values = {name: value for name, value in config.all_kwargs().items() if (name, value) != ("num_ctas", 1)}
    return ", ".join(f"{name}={_plain(value, [])}" for name, value in values.items())


def _launch_of(kernel: Any, compiled: Any, given: dict[str, Any], named: dict[str, Any]) -> Launch:
    parameters = inspect.signature(kernel.fn).parameters
    values = {name: (given | named).get(name, each.default) for name, each in parameters.items()}
    grid = named["grid"](values) if callable(named["grid"]) else named["grid"]
    addresses: list[int] = []
    plain = {name: _plain(value, addresses) for name, value in values.items()}
    constants = [name for name, each in parameters.items() if "constexpr" in str(each.annotation)]
    options = {name: getattr(compiled.metadata, name) for name in _OPTIONS} if compiled else {}
    stated = named.keys() - {*parameters, "grid", "warmup"}
    options |= {name: _plain(named[name], []) for name in sorted(stated) if named[name] is not None}
    if options.get("num_ctas") == 1:
        del options["num_ctas"]
    return Launch(
        kernel.fn.__name__,
        {name: plain[name] for name in constants} | options,
        [*map(int, grid), 1, 1][:3],
        {name: value for name, value in plain.items() if name not in constants},
        code_digest(compiled) if compiled else "",
        _sources(kernel.fn, {}),
    )


def code_digest(compiled: Any) -> str:
    """Equal for kernels that differ only in their names, comments and line numbers."""
    code = next(compiled.asm[kind] for kind in _CODE_IN if kind in compiled.asm)
    words = _LINE_INFORMATION.sub("", _DEBUG_SECTIONS.split(code)[0]).split()
    nameless = re.sub(rf"\b{re.escape(compiled.name)}(?=_param_\d|\s*\()", "", " ".join(words))
    about = [getattr(compiled.metadata, name, None) for name in ("num_warps", "num_ctas", "shared")]
    return hashlib.sha256(f"{nameless}{about}".encode()).hexdigest()[:16]


def _plain(value: Any, addresses: list[int]) -> Any:
    """As JSON that is the same in every process. `addresses` tells which tensors of a launch are one."""
    if type(value).__name__ == "constexpr":
        return _plain(value.value, addresses)
    if isinstance(value, tuple | list):
        return [_plain(each, addresses) for each in value]
    if hasattr(value, "block_shape"):
        about = (value.base, value.shape, value.strides, value.block_shape)
        return f"descriptor {_plain(about, addresses)}"
    if hasattr(value, "data_ptr"):
        addresses.append(value.data_ptr())
        first = addresses.index(addresses[-1])
        alias = f" (tensor {first + 1} again)" if first + 1 < len(addresses) else ""
        return f"{str(value.dtype).removeprefix('torch.')}{alias}"
    if isinstance(value, int):
        return "address" if _LEAST_ADDRESS <= value < _LEAST_ADDRESS << 8 and not value % 16 else value
    if value is None or isinstance(value, str) or (isinstance(value, float) and value - value == 0):
        return value
    return re.sub(r" at 0x\w+", "", str(getattr(value, "__name__", value)))[:200]


def _sources(function: Any, found: dict[str, str]) -> dict[str, str]:
    """Without decorators, which hold the candidates."""
    text = textwrap.dedent(inspect.getsource(function))
    start = re.search(r"^def ", text, re.MULTILINE)
    found[function.__name__] = text[start.start() if start else 0 :]
    names = function.__code__.co_names
    near = [function.__globals__.get(name) for name in names]
    modules = [vars(each) for each in near if inspect.ismodule(each)]
    for each in (*near, *(module.get(name) for module in modules for name in names)):
        called = getattr(each, "fn", None) if hasattr(type(each), "run") else None
        if not inspect.isfunction(called) or called.__module__.startswith("triton."):
            continue
        if called.__name__ not in found:
            _sources(called, found)
    return found
