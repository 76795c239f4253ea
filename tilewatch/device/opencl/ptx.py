"""Says in PTX what NVIDIA's OpenCL compiler has no option for. The driver also loads PTX as a program binary.

With `-DPTX_TARGET=sm_90a` a kernel can use Hopper's wgmma: the compiler writes sm_90 whatever it is asked.
With `-DPTX_MIN_GROUPS=1` it can use all registers: the assembler otherwise awaits loads in turn.
"""

import re

import pyopencl as cl


def reassembled(program: cl.Program, options: tuple[str, ...]) -> cl.Program:
    """`program` itself, without either option."""
    values = {name: value for name, _, value in (option.partition("=") for option in options)}
    edits = [(edit, values[name]) for name, edit in _EDITS.items() if name in values]
    if not edits:
        return program
    ptx = program.binaries[0].decode()
    for edit, value in edits:
        ptx = edit(ptx, value)
    assembled = cl.Program(program.context, program.devices, [ptx.encode()])
    assembled.build()
    return assembled


def with_target(ptx: str, target: str) -> str:
    """Also uncovers the instructions that the source hid from the first assembler behind `// TARGET: `."""
    return re.sub(r"(?m)^\.target \w+", lambda _: f".target {target}", ptx).replace(f"// {target}: ", "")


def with_min_groups(ptx: str, count: str) -> str:
    """For kernels with a `reqd_work_group_size`: the workgroups that a compute unit must have room for."""
    return ptx.replace("\n.reqntid", f"\n.minnctapersm {count}\n.reqntid")


_EDITS = {"-DPTX_TARGET": with_target, "-DPTX_MIN_GROUPS": with_min_groups}
