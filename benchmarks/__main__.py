"""Runs benchmarks and prints their figures as Markdown.

A benchmark is a module here with a generator `comparisons(size)`, where a size of 1 is the stated one.
Their data is kept in ~/.cache/fhir-cohort/benchmarks. `icu` needs FHIR_COHORT_REFERENCE_DATA, `server` needs
Java, Maven and PostgreSQL, and `events` installs ACES into that cache. AI-PAL is downloaded, or is read from the
absolute path in FHIR_COHORT_MODEL. `commands` times every command but `load`, and the UI's job, on each demo's
hospital and on ten copies of it.
"""

import argparse
import platform
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

import psutil

from benchmarks.harness import Comparison, Deferred, Measure, measure, typical

HEADER = "| Work | Side | Median s | Range s | CPU s | Peak MB | Speed-up | Target |\n" + "|---" * 8 + "|"


def main() -> None:
    modules = sorted(Path(__file__).parent.glob("[a-z]*.py"))
    names = [path.stem for path in modules if "\ndef comparisons(" in path.read_text(encoding="utf-8")]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(names)}; by default all")
    parser.add_argument("--size", type=float, default=1, help="a share of the stated size, such as 0.1")
    parser.add_argument("--runs", type=int, default=3, help="of each side (default: 3)")
    parser.add_argument("--only", default="", metavar="TEXT", help="only work whose title holds this")
    options = parser.parse_args()
    if unknown := set(options.names) - set(names):
        parser.error(f"there is no benchmark {min(unknown)}; choose from {', '.join(names)}")
    if options.size <= 0 or options.runs < 1:
        parser.error("--size and --runs must be above 0")
    print(_hardware())
    for name in options.names or names:
        print(f"\n## {name}\n\n{HEADER}", flush=True)
        for comparison in import_module(f"benchmarks.{name}").comparisons(options.size):
            if options.only in comparison.title:
                comparison = comparison.set_up() if isinstance(comparison, Deferred) else comparison
                print(*rows(comparison, measure(comparison, options.runs)), sep="\n", flush=True)


def rows(comparison: Comparison, measures: list[list[Measure]]) -> Iterator[str]:
    """The speed-up is a peer's time over ours."""
    ours = typical(measures[0])
    limits = ((ours.seconds, comparison.max_seconds, "s"), (ours.megabytes, comparison.max_megabytes, "MB"))
    targets = [_verdict(f"under {limit:g} {unit}", value < limit) for value, limit, unit in limits if limit]
    yield _row(comparison.title, comparison.ours.name, measures[0], "", "; ".join(targets))
    seconds = ours.seconds
    if comparison.overhead:
        seconds -= typical(measures[-1]).seconds
        yield _row("", f"less {comparison.overhead.name}", measures[-1], "", "")
    for peer, runs in zip(comparison.peers, measures[1:], strict=False):
        ratio = typical(runs).seconds / seconds
        target = _verdict(f"{peer.target:.3g}×", ratio >= peer.target) if peer.target else ""
        yield _row("", peer.name, runs, f"{ratio:.3g}×", target)


def _row(title: str, side: str, runs: list[Measure], *verdict: str) -> str:
    usual, spread = typical(runs), f"{min(runs).seconds:.3g}–{max(runs).seconds:.3g}"
    figures = f"{usual.seconds:.3g}", spread, f"{usual.cpu_seconds:.3g}", f"{usual.megabytes:.0f}"
    return f"| {' | '.join([title, side, *figures, *verdict])} |"


def _verdict(target: str, is_met: bool) -> str:
    return f"{target}: {'met' if is_met else '**missed**'}"


def _hardware() -> str:
    memory, load = psutil.virtual_memory().total / 2**30, psutil.getloadavg()[0]
    return (
        f"{psutil.cpu_count()} cores ({platform.machine()}), {memory:.0f} GiB, {platform.system()}, "
        f"Python {platform.python_version()}; load {load:.1f} at the start"
    )


if __name__ == "__main__":
    main()
