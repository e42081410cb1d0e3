"""Run one seed of a preset with few innocent models, for `gpu.sh`. Exits with 1 if a job fails.

    python benchmarks/small_tournament.py PRESET DEVICE OUT_DIR ['KEY = VALUE' ...]

Each further argument is a line of TOML that overrides the spec.
"""

import sys
import tomllib

import arena

POOLS = ("calibration", "held_out", "twins", "decoys", "calibration_clients", "held_out_clients")
NULL_POOL_SIZES = dict.fromkeys(POOLS, 1) | {"reference": 2, "reference_twins": 2}

if __name__ == "__main__":
    preset, device, output_directory, *lines = sys.argv[1:]
    overrides = {"seeds": [0], "alpha": 0.5, "null": NULL_POOL_SIZES}
    overrides |= tomllib.loads("\n".join(lines))
    results = arena.run(preset, device=device, out=output_directory, **overrides)
    for row in results["thefts"]:
        print(*(f"{column}={row[column]}" for column in ("defense", "attack", "accuracy")))
    print(results.jobs, *results["failed"], sep="\n")
    sys.exit(1 if results["failed"] else 0)
