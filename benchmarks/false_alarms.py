"""How often the test kit fails a sound method.

    python benchmarks/false_alarms.py [RUNS] [METHOD ...]

Each run is the kit at its default effort with a seed of its own. A METHOD is a registered name or a
class of tests/sound_methods.py.
"""

import argparse
import runpy
import sys
from pathlib import Path

from scipy import special
from timing import print_table

from posteriori.testing import checks

SOURCE = Path(__file__).parents[1] / "tests" / "sound_methods.py"
SOUND = {method.__name__: method for method in runpy.run_path(str(SOURCE))["SOUND"]}
DEFAULT_METHODS = ["Plain", "Trapezoid", "Envelope", "HeavyLaplace", "importance", "newton"]


def fails(method: object, seed: int) -> bool:
    """Whether any check fails. Its report goes to standard error."""
    try:
        for check in checks(method, rng=seed):
            check()
    except AssertionError as failure:
        print(failure, file=sys.stderr)
        return True
    return False


def measure(name: str, seeds: range) -> tuple[str, int, int, float]:
    """The runs, the alarms, and Clopper and Pearson's upper bound on the rate."""
    runs, alarms = len(seeds), sum(fails(SOUND.get(name, name), seed) for seed in seeds)
    bound = special.betaincinv(alarms + 1, runs - alarms, 0.95) if alarms < runs else 1
    return name, runs, alarms, float(bound)


def main(runs: int = 2, methods: list[str] = DEFAULT_METHODS, first_seed: int = 0) -> None:
    seeds = range(first_seed, first_seed + runs)
    header = ["method", "runs", "alarms", "95% upper bound on the rate"]
    print_table(header, (measure(name, seeds) for name in methods))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="?", type=int, default=2)
    parser.add_argument("methods", nargs="*", default=DEFAULT_METHODS)
    parser.add_argument("--first-seed", type=int, default=0)
    main(**vars(parser.parse_args()))
