import argparse
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import validity
from benchmarks.validity import drift, verdicts
from pipeline.cores import one_thread


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.validity",
        description=validity.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--seed", type=int, default=2028)
    parser.add_argument(
        "--only", nargs="+", default=[""], metavar="TEXT", help="hospitals with this in their name"
    )
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="for the exports and the results")
    parser.add_argument(
        "--rates", action="store_true", help="measure monitoring on many hospitals, without FHIR"
    )
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of those hospitals")
    options = parser.parse_args()

    def is_chosen(name: str) -> bool:
        return any(text in name for text in options.only)

    if options.rates:
        with one_thread:
            return drift.print_rates(options.seed, options.scale, is_chosen)
    wrong = 0
    print("| Hospital | Truth | We say | Right? |\n|---|---|---|---|")
    for number, (name, case) in enumerate((verdicts.CASES | drift.CASES).items()):
        if is_chosen(name):
            with nullcontext(options.keep / str(number)) if options.keep else TemporaryDirectory() as folder:
                judgements = case.judged([options.seed, *name.encode()], Path(folder))
            truths, said, are_right = zip(*judgements, strict=True)
            wrong += not all(are_right)
            right = "yes" if all(are_right) else "**no**"
            print(f"| {name} | {'; '.join(truths)} | {'; '.join(said)} | {right} |", flush=True)
    if wrong:
        raise SystemExit(f"Hospitals with a wrong answer: {wrong}.")


if __name__ == "__main__":
    main()
