"""Times the models of families.py beside ONNX Runtime and OpenVINO, in about ten minutes."""

import argparse
import os
import statistics

import families
from race import RIVALS, gain, milliseconds, noise, print_row, race

GROUPS = {"tuned": families.TUNED, "held-out": families.HELD_OUT}


def report(group: str, threads: int) -> None:
    engines = ["convserve", *RIVALS]
    print_row(f"Model ({group})", *engines, "Gain")
    gains = []
    for name in GROUPS[group]:
        times = race(families.exported(name), noise(1, families.SIDE), RIVALS, threads)
        gains.append(gain(times))
        print_row(name, *milliseconds(times, engines), f"{gains[-1]:.2f}x")
    print(f"geometric mean {statistics.geometric_mean(gains):.2f}x, least {min(gains):.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", choices=GROUPS, help="both by default")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()
    for group in arguments.groups or GROUPS:
        report(group, arguments.threads)


if __name__ == "__main__":
    main()
