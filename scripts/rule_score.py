"""How close the `cpu` or `gpu` rule's first choice comes to the tuned best, on layers it was not fitted to.

Run as `python -m scripts.rule_score`. `cpu` was fitted to seeds up to 106, and `gpu` up to 100.
"""

from statistics import geometric_mean, median

from scripts.kernel_speed_peers import empty_opencl_launch
from scripts.tuned import first_choice, option_parser, summary, tune
from scripts.unseen_layers import unseen_layers
from tilewatch.device.lock import device_lock
from tilewatch.device.opencl.discovery import select_device
from tilewatch.device.opencl.driver import Driver
from tilewatch.device.worker import Worker

TARGETS = {"cpu": (0.94, 0.6), "gpu": (0.94, 0.7)}  # for the mean, and for the worst layer
OPERATIONS = {"cpu": (10**7, 6 * 10**8), "gpu": (10**7, 2 * 10**9)}


def main() -> int:
    parser = option_parser(__doc__)
    parser.add_argument("--seed", type=int, default=107)
    parser.add_argument("--layers", type=int, default=24)
    options = parser.parse_args()
    device = select_device(options.device)
    layers = unseen_layers(options.seed, options.layers, *OPERATIONS[device.kind])
    with device_lock(device), Worker(device) as worker:
        best = tune(worker, layers, options.budget, options.winners)
        worker.restart()
        configs = {layer: (first_choice(layer, device), best[layer]) for layer in layers}
        pairs = {layer: worker.pairs(layer, *configs[layer], 30) for layer in layers}
        worker.restart()
        empty = empty_opencl_launch(Driver(device))
    print(f"{device.name}, {device.driver}\n\n| Layer | Chosen, µs | Speed over the best |\n|---|---|---|")
    scores = []
    for layer in layers:
        overheads = [empty * len(config.plan(layer, device).launches) for config in configs[layer]]
        net = [(chosen - overheads[0], tuned - overheads[1]) for chosen, tuned in pairs[layer]]
        score = _score(net)
        scores.append((score, layer.key))
        print(f"| {layer.key} | {median(chosen for chosen, _ in net) * 1e6:.1f} | {score:.2f} |")
    mean, worst, worst_layer = summary(scores)
    mean_target, worst_target = TARGETS[device.kind]
    print(
        f"\nMean {mean:.3f} (target {mean_target}); worst {worst:.2f} (target {worst_target}), {worst_layer}"
    )
    if empty:
        gross = geometric_mean(map(_score, pairs.values()))
        print(f"Mean {gross:.3f} before an empty launch's {empty * 1e6:.1f} µs is taken off each launch")
    return int(mean < mean_target or worst < worst_target)


def _score(pairs: list[tuple[float, float]]) -> float:
    """The rule's choice is a candidate too, so it cannot beat the best."""
    return min(1.0, median(tuned / chosen for chosen, tuned in pairs))


if __name__ == "__main__":
    raise SystemExit(main())
