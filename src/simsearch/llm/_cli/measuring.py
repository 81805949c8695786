"""run, sweep, study, native and report."""

import json
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from .._engines.settings import Engine
from .._engines.table import launch_command
from .._errors import HarnessError, SettingError
from .._experiments.bench import checked
from .._experiments.study import study
from .._experiments.sweep import find_max_rate, sweep, variations
from .._files import check_writable, write_json
from .._measure.run import Interrupted, run
from .._native.run import native
from .._report.page import report
from .._results import Result, load_results
from .._server import Server
from .display import say, show_differences, show_result, show_results, warn
from .options import load_from, split, targets_from, workload_from


def run_command(args: Namespace) -> int:
    (target,), workload, load = targets_from(args), workload_from(args), load_from(args)
    if args.dry_run:
        return _dry_run([target])
    _check_run(args)
    try:
        return _deliver(run(target, workload, load), args.json)
    except Interrupted as interruption:
        # A stub of a run must not replace an earlier, whole one.
        taken = args.json not in (None, "-") and Path(args.json).is_file()
        _deliver(interruption.result, f"{args.json}.interrupted" if taken else args.json)
        raise


def native_command(args: Namespace) -> int:
    (target,), workload, load = targets_from(args), workload_from(args), load_from(args)
    if args.dry_run:
        if isinstance(target, Engine) and (args.tool or target.name) == "trtllm":
            raise SettingError("dry_run", "prints a server's command, and trtllm-bench starts no server")
        return _dry_run([target])
    _check_run(args)
    tool_args = split("tool_args", args.tool_args)
    result = native(target, workload, load, tool=args.tool, executable=args.tool_executable, tool_args=tool_args)
    return _deliver(result, args.json)


def sweep_command(args: Namespace) -> int:
    targets, workload, load = targets_from(args, several=True), workload_from(args), load_from(args)
    if args.find_rate and (args.rates or args.concurrencies):
        raise SettingError("find_rate", "chooses its own rates; --rate sets the first")
    if args.attainment is not None and not args.find_rate:
        raise SettingError("attainment", "applies only to --find-rate")
    if args.find_rate and args.vary:
        raise SettingError("vary", "cannot be combined with --find-rate")
    if args.dry_run:
        return _dry_run([target for _, target in variations(targets, args.vary)])
    if not args.find_rate:
        steps = {name: getattr(args, name) for name in ("rates", "concurrencies", "vary")}
        results = sweep(targets, workload, load, out=args.out, **steps)
        return _conclude(results, args.out, write_report=True)

    share = {} if args.attainment is None else {"attainment": args.attainment}
    searches = [find_max_rate(target, workload, load, out=args.out, **share) for target in checked(targets)]
    _conclude([result for search in searches for result in search["results"]], args.out, write_report=True)
    for search in searches:
        last = search.pop("results")[-1]
        search |= {"engine": last["engine"], "model": last["model"]}
        found = f"{search['max_rate']:g} requests/s" if search["max_rate"] else "none"
        say(f"Highest rate on {last['engine'] or args.url}: {found}. {search['note']}")
    write_json(Path(args.out, "max-rate.json"), searches)
    return 0 if all(search["max_rate"] for search in searches) else 1


def study_command(args: Namespace) -> int:
    targets = targets_from(args, several=True)
    if args.dry_run:
        return _dry_run(targets)
    names = ("out", "scale", "only", "requests", "dataset", "tokenizer", "seed")
    return _conclude(study(targets, **{name: getattr(args, name) for name in names}), args.out, write_report=False)


def report_command(args: Namespace) -> int:
    if args.out.lower().endswith(".json"):
        raise HarnessError(f"the report is an HTML page, and would overwrite {args.out}")
    results = load_results(args.results)
    report(results, args.out)
    show_differences(results)
    say(f"Wrote {args.out}")
    return 0


def check_output(path: str | None) -> None:
    if path not in (None, "-"):
        check_writable(str(path))


def write_output(path: str | None, value: object) -> bool:
    """Returns whether standard output is still free for a table."""
    if path == "-":
        print(json.dumps(value, indent=1))
    elif path is not None:
        write_json(path, value)
    return path != "-"


def _check_run(args: Namespace) -> None:
    check_output(args.json)
    if args.json and args.dataset and Path(args.json).resolve() == Path(args.dataset).resolve():
        raise SettingError("json", f"would overwrite the data set {args.dataset}")
    if args.arrival and not args.rate:
        warn("--arrival has no effect without --rate.")


def _deliver(result: Result, path: str | None) -> int:
    try:
        write_output(path, result)
    finally:  # a full disk should not cost the figures too
        if path != "-":
            show_result(result)
        for warning in result["warnings"]:
            warn(warning)
    if path not in (None, "-"):
        say(f"Wrote {path}")
    return _status([result])


def _conclude(results: list[Result], out: str, *, write_report: bool) -> int:
    if write_report:
        report(results, Path(out, "report.html"))
    show_results(results)
    say(f"Wrote {Path(out, 'report.html')}")
    return _status(results)


def _status(results: list[Result]) -> int:
    return 0 if all(result["completed"] and not result["interrupted"] for result in results) else 1


def _dry_run(targets: Sequence[Engine | Server]) -> int:
    print("\n".join([launch_command(target) for target in targets if isinstance(target, Engine)]))
    return 0
