"""Rerun the benchmarks, and print their tables as Markdown under the hardware and the versions.

    python benchmarks/run.py [PART ...]

It needs the `benchmarks`, `testing`, `plot` and `arviz` extras; `adapters` also needs `pymc`.
Each part runs in a process of its own with one BLAS thread. Use an idle machine.
"""

import argparse
import os
import platform
import subprocess
import sys
import time
from importlib import metadata
from pathlib import Path

from timing import print_table

DEFAULT = (
    "race",
    "interfaces",
    "priors",
    "optimizers",
    "samplers",
    "questions",
    "checking",
    "scaling",
)
ON_REQUEST = ("workers", "adapters", "calibration", "hidden_modes", "false_alarms", "wide")
PACKAGES = (
    *("posteriori", "numpy", "scipy", "emcee", "numpyro", "blackjax", "jax"),
    *("nautilus-sampler", "dynesty", "iminuit", "pymc"),
)
ONE_THREAD = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1"
)


def processor():
    """Its model name, which `platform` does not give on Linux."""
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text().splitlines() if listing.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())


def setting():
    yield "Processor", f"{processor()}, {os.cpu_count()} logical cores, one BLAS thread"
    yield "System", f"{platform.system()} {platform.machine()}"
    yield "Python", platform.python_version()
    installed = {found.name.lower(): found.version for found in metadata.distributions()}
    yield from ((name, installed.get(name, "not installed")) for name in PACKAGES)


def succeeds(part):
    print(f"## {part}\n", flush=True)
    command, began = [sys.executable, Path(__file__).with_name(f"{part}.py")], time.perf_counter()
    status = subprocess.call(command, env=os.environ | ONE_THREAD)
    print(f"{part} took {time.perf_counter() - began:.0f} s.", file=sys.stderr)
    return status == 0


def main():
    listing = f"By default: {', '.join(DEFAULT)}. On request: {', '.join(ON_REQUEST)}."
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=DEFAULT, help=listing)
    parts = parser.parse_args().parts
    if unknown := set(parts) - {*DEFAULT, *ON_REQUEST}:
        parser.error(f"no part is named {', '.join(sorted(unknown))}. {listing}")
    print_table(["Setting", "Value"], setting())
    if failed := [part for part in parts if not succeeds(part)]:
        sys.exit(f"Failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
