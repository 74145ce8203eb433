"""Run one benchmark: `benchmarks/run.py NAME [--json]`. A `ratio` is always higher-is-better."""

import argparse
import importlib
import json
import sys
from pathlib import Path

BENCHMARKS = {"async": "benchmarks.staleness"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=BENCHMARKS)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    arguments = parser.parse_args()
    sys.path[0] = str(Path(__file__).resolve().parents[1])
    figures = importlib.import_module(BENCHMARKS[arguments.name]).measure()
    print(json.dumps(figures, indent=None if arguments.json else 2))


if __name__ == "__main__":
    main()
