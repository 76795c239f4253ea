"""Finds out what PoCL's server does not tell its client about a kernel. Runs in a child process."""

import re
from typing import cast

import numpy as np
import pyopencl as cl

from tilewatch.device.opencl.driver import ARGUMENT_INFO, Driver
from tilewatch.workloads.plan import Build

_REQUIRED_WORKGROUP = re.compile(r"reqd_work_group_size\s*\(([\d\s,]+)\)")


def was_refused(launch: cl.Event) -> bool:
    """Such a launch completes without an error, but it has spent no time even in the server's queue."""
    return launch.profile.end == launch.profile.queued


def required_workgroup(kernel: cl.Kernel) -> list[int]:
    """The query for it gives zeros, but the kernel's attributes arrive as text. Empty if there is none."""
    found = _REQUIRED_WORKGROUP.search(kernel.attributes)
    return [*map(int, found[1].split(","))] if found else []


def value_parameters(driver: Driver, build: Build, name: str) -> dict[int, tuple[str, int]]:
    """By position, the type and bytes of each. Only the compiler knows the size of a typedef."""
    described = build._replace(options=(*build.options, ARGUMENT_INFO))
    kernel, info = cl.Kernel(driver.build(*described, few_built_ins=False), name), cl.kernel_arg_info
    types = {
        index: cast(str, kernel.get_arg_info(index, info.TYPE_NAME))
        for index in range(kernel.num_args)
        if kernel.get_arg_info(index, info.ADDRESS_QUALIFIER) == cl.kernel_arg_address_qualifier.PRIVATE
    }
    if not types:
        return {}
    body = "".join(f"tilewatch_bytes[{index}] = sizeof({each});" for index, each in types.items())
    code = f"\nkernel void tilewatch_sizes(global uint *tilewatch_bytes) {{ {body} }}\n"
    measuring = driver.build(*_followed_by(code, build), few_built_ins=False)
    buffer = driver.upload(np.zeros(kernel.num_args, np.uint32))
    cl.Kernel(measuring, "tilewatch_sizes")(driver.queue, (1,), (1,), buffer)
    sizes = driver.download(buffer).view(np.uint32)
    # They stay zero if this launch is refused too.
    return {index: (each, int(sizes[index])) for index, each in types.items() if sizes[index]}


def _followed_by(code: str, build: Build) -> Build:
    if not build.files:
        return build._replace(source=build.source + code)
    (name, text), *included = build.files
    return build._replace(files=((name, text + code), *included))
