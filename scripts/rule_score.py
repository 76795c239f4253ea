"""How close the `cpu` or `gpu` rule's first choice comes to the tuned best, on layers it was not fitted to.

Run as `python -m scripts.rule_score`. The rules were fitted to the built-in suites and seeds up to 101.
"""

from statistics import median

from scripts.tuned import first_choice, option_parser, summary, tune
from scripts.unseen_layers import unseen_layers
from tilewatch.device.discovery import select_device
from tilewatch.device.lock import device_lock
from tilewatch.device.worker import Worker

MEAN_TARGET, WORST_TARGET = 0.9, 0.6
OPERATIONS = {"cpu": (10**7, 6 * 10**8), "gpu": (10**7, 2 * 10**9)}


def main() -> int:
    parser = option_parser(__doc__)
    parser.add_argument("--seed", type=int, default=102)
    parser.add_argument("--layers", type=int, default=24)
    options = parser.parse_args()
    device = select_device(options.device)
    layers = unseen_layers(options.seed, options.layers, *OPERATIONS[device.kind])
    scores = []
    with device_lock(device), Worker(device) as worker:
        best = tune(worker, layers, options.budget, options.winners)
        worker.restart()
        print(
            f"{device.name}, {device.driver}\n\n| Layer | Chosen, µs | Speed over the best |\n|---|---|---|"
        )
        for layer in layers:
            pairs = worker.pairs(layer, first_choice(layer, device), best[layer], 30)
            # The rule's choice is a candidate too, so it cannot beat the best.
            score = min(1.0, median(tuned / chosen for chosen, tuned in pairs))
            scores.append((score, layer.key))
            print(
                f"| {layer.key} | {median(chosen for chosen, _ in pairs) * 1e6:.1f} | {score:.2f} |",
                flush=True,
            )
    mean, worst, worst_layer = summary(scores)
    print(
        f"\nMean {mean:.3f} (target {MEAN_TARGET}); worst {worst:.2f} (target {WORST_TARGET}), {worst_layer}"
    )
    return int(mean < MEAN_TARGET or worst < WORST_TARGET)


if __name__ == "__main__":
    raise SystemExit(main())
