"""Print the benchmark table: python scripts/benchmark.py [GROUP ...]"""

import sys
from importlib import import_module
from pkgutil import iter_modules

import benchmarks


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    size, unit = (1, "s") if seconds >= 1 else (1e-3, "ms") if seconds >= 1e-3 else (1e-6, "µs")
    return f"{seconds / size:.3g} {unit}"


def main(groups: list[str]) -> None:
    print("| Job | Threads | Time | Peer | Peer / time | Target | Remark |\n" + "|---" * 7 + "|")
    for name in groups or [module.name for module in iter_modules(benchmarks.__path__)]:
        for row in getattr(import_module(f"benchmarks.{name}"), "measurements", list)():
            ratio = f"{row.peer / row.seconds:,.1f}" if row.peer else "-"
            times = duration(row.seconds), duration(row.peer)
            cells = row.job, row.threads, *times, ratio, row.target, row.remark
            print("| " + " | ".join(map(str, cells)) + " |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
