"""Run the benchmarks, print their tables, and save JSON, tables and plots."""

import argparse
import importlib
import os
import platform
import re
import resource
import sys
from pathlib import Path

from . import plots, report
from .bench import Bench, Foreign
from .processes import ALL_CORES, LOAD_CORE
from .results import OURS, Results

HTTP_SUITES = ["keepalive", "fanout", "idle"]
QUICK_SUITES = ["keepalive", "fanout", "stdio", "bridge"]
USUAL_SUITES = [*HTTP_SUITES, "stdio", "growth", "bridge", "embedding", "features", "browser"]
SUITES = [*USUAL_SUITES, "soak"]
PEERLESS_SUITES = ["embedding", "features"]  # their contenders are ways to run our server
HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "benchmarks.md"


def parse_arguments(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)} (default: all but soak)")
    add("--quick", action="store_true", help="the headline cases, one round: about a minute")
    add("--smoke", action="store_true", help="ours alone, for a moment: shows that it all works")
    add("--server", action="append", default=[], help="only this contender; repeats")
    add("--case", action="append", default=[], help="only cases that contain this glob; repeats")
    add("--rounds", type=int, help="turns for each contender (default: 3)")
    add("--seconds", type=float, help="length of a turn (default: 1)")
    add("--url", help="measure this running server in place of ours")
    add("--header", action="append", default=[], help="'Name: value' to send to --url; repeats")
    add("--pid", type=int, help="the process behind --url, for its CPU time and memory")
    add("--out", type=Path, default=HERE / "results", help="where JSON, tables and plots go")
    add("--docs", action="store_true", help="also rewrite the figures in docs/benchmarks.md")
    add("--saved", action="store_true", help="measure nothing: report the JSON in --out")
    args = parser.parse_args(words)

    args.suites = args.suites or (
        HTTP_SUITES if args.url else QUICK_SUITES if args.quick else USUAL_SUITES
    )
    allowed = HTTP_SUITES if args.url else SUITES
    if unknown := [suite for suite in args.suites if suite not in allowed]:
        parser.error(f"cannot run {', '.join(unknown)}: choose from {', '.join(allowed)}")
    if args.url and not args.url.startswith("http://"):
        parser.error("--url must start with http://")
    if any(":" not in header for header in args.header):
        parser.error("--header takes 'Name: value'")
    if args.saved and (absent := [s for s in args.suites if not (args.out / f"{s}.json").exists()]):
        parser.error(f"{args.out} has no results of {', '.join(absent)}")
    if args.docs and (args.quick or args.smoke or args.server or args.case or args.url):
        parser.error("--docs takes whole suites: no --quick, --smoke, --server, --case or --url")
    return args


def plan(suite: str, args: argparse.Namespace) -> Bench:
    rounds = args.rounds or (1 if args.quick or args.smoke else 3)
    seconds = args.seconds or (0.02 if args.smoke else 0.5 if args.quick else 1)
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    setup = (
        f"{model[1] if model else platform.machine()}, {len(ALL_CORES)} cores, "
        f"Python {platform.python_version()}: "
        f"`python -m benchmarks {suite} --rounds {rounds} --seconds {seconds:g}`"
    )
    pairs = (header.split(":", 1) for header in args.header)
    headers = {name.strip(): value.strip() for name, value in pairs}
    return Bench(
        Results(suite, setup),
        rounds,
        seconds,
        quick=args.quick,
        smoke=args.smoke,
        servers=args.server,
        cases=args.case,
        foreign=Foreign(args.url, headers, args.pid) if args.url else None,
    )


def run_suite(suite: str, args: argparse.Namespace) -> Results:
    module = importlib.import_module(f"{__package__}.{suite}")
    if args.saved:
        results = Results.load(args.out, suite)
    else:
        bench = plan(suite, args)
        module.run(bench)
        results = bench.results
    if not results.samples and not results.failures:
        print(f"{suite}: no such case or contender", file=sys.stderr)
        return results
    results.save(args.out)
    text = report.render(results, module.TARGETS)
    print(f"\n## {suite}\n\n{text}", flush=True)
    for directory in [args.out, PAGE.parent] if args.docs else [args.out]:
        if module.PLOT in results.samples:
            plots.draw(results, module.PLOT, directory / f"benchmarks-{suite}.png")
    if module.PLOT in results.samples:
        text = f"![{module.PLOT}, by case](benchmarks-{suite}.png)\n\n{text}"
    (args.out / f"{suite}.md").write_text(text)
    if args.docs:
        report.replace_section(PAGE, suite, text)
    return results


def main() -> int:
    """Fail if our server did, or if nothing was measured. A missed target only shows."""
    args = parse_arguments(sys.argv[1:])
    args.out.mkdir(parents=True, exist_ok=True)
    os.sched_setaffinity(0, [LOAD_CORE])
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    everything = [run_suite(suite, args) for suite in args.suites]
    ours_failed = any(
        OURS in names or results.suite in PEERLESS_SUITES
        for results in everything
        for names in results.failures.values()
    )
    return int(ours_failed or not any(results.samples for results in everything))


if __name__ == "__main__":
    sys.exit(main())
