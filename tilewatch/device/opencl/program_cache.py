"""Keeps compiled programs for drivers that do not. Runs in a child process.

PyOpenCL's own cache is switched off: it takes a lock file, which a process that we kill would leave behind.
"""

from contextlib import suppress

import pyopencl as cl
from pyopencl.characterize import has_src_build_cache

from tilewatch.device.process import kernel_cache
from tilewatch.model.files import digest, write_atomically


def build_program(context: cl.Context, source: str, options: tuple[str, ...]) -> cl.Program:
    (device,) = context.devices
    if has_src_build_cache(device):
        return _built(cl.Program(context, source), options)
    compiler = (device.name, device.driver_version, device.platform.version)
    kept = kernel_cache() / "binaries" / digest(compiler, source, options)
    with suppress(OSError, cl.Error):
        return _built(cl.Program(context, [device], [kept.read_bytes()]), options)
    program = _built(cl.Program(context, source), options)
    with suppress(OSError, cl.Error):
        write_atomically(kept, program.binaries[0])
    return program


def _built(program: cl.Program, options: tuple[str, ...]) -> cl.Program:
    program.build(options)
    return program
