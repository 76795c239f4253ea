"""tilewatch, with a fault planted in the real kernels of some configs. Run as a script."""

import re
from dataclasses import replace

from tilewatch.kernels import generate

# By `thread_tile.m`.
_FAULTS = {
    2: "((volatile global int *)0)[get_global_id(0) + 8] = 0;",
    3: "for (volatile int forever = 1; forever;) {}",
}
_plan_kernel = generate.plan_kernel


def _plan_with_faults(layer, config, device):
    plan = _plan_kernel(layer, config, device)
    fault = _FAULTS.get(config.tile("m"), "")
    source, planted = re.subn(rf"void {plan.launches[0].kernel}\([^{{]*\{{", rf"\g<0>{fault}", plan.source)
    assert planted
    return replace(plan, source=source) if fault else plan


if __name__ == "__main__":
    generate.plan_kernel = _plan_with_faults
    from tilewatch.cli.main import main

    main()
