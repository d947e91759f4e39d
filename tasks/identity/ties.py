"""Ties each log to its job's run, and lends its ranks' places to all of that job's captures, whatever their dates.

The ties under one key follow from the files with that key alone, so the order of their arrival cannot matter.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence

import msgspec

from ...schemas.job_evidence import WATCHDOG_TIMEOUTS
from .captures import RunCapture, captures_of, grouped
from .families import place
from .labels import EXPLICIT
from .log_fit import Claims, Logs, conflict, fits, moment_of, name_of, ranks_of
from .logs import by_importance
from .placed import Lent, Placed, Tie
from .runs import Run, runs_of
from .submissions import Key, day_of, keys_of, scheduler_ids

_MOST_DATES = 8
_SPLITS: tuple[Callable[[RunCapture], Hashable], ...] = (lambda log: log.lead.placed.own_date, name_of, id)

File = tuple[str, str]  # URI and date, since an overwritten file has a report on each


def is_reused(key: Key, days: Collection[str]) -> bool:
    """A folder with files of many dates is no one job's. Only those of one date are tied, so a night reads no other."""
    return key.kind == "folder" and len(days) > _MOST_DATES


def retied(key: Key, files: Sequence[Placed]) -> Iterator[tuple[Placed, Placed]]:
    """Given all that may be tied under this key, each that changes: before and after."""
    ties = _ties(key, files) if any(own.is_log for own in files) else {}
    for own in files:
        order = [each.number for each in keys_of(own)]
        kept = [tie for tie in own.ties if tie.key != key.number] + ties.get(_file(own), [])
        kept.sort(key=lambda tie: (not tie.is_to_profile, order.index(tie.key)))
        day = (kept[0].run_date if kept else own.own_date) if own.is_log else own.run_date
        if (tuple(kept), day) != (own.ties, own.run_date):
            yield own, msgspec.structs.replace(own, ties=tuple(kept), run_date=day)


def all_tied(reports: Sequence[Placed]) -> list[Placed]:
    """For files that are in no dataset."""
    by_uri, uris = {own.uri: own for own in reports}, defaultdict(list)
    for own in reports:
        for key in keys_of(own):
            uris[key].append(own.uri)
    for key, own_uris in uris.items():
        files = [by_uri[uri] for uri in own_uris]
        for some in grouped(files, day_of) if is_reused(key, set(map(day_of, files))) else [files]:
            by_uri |= {after.uri: after for _, after in retied(key, some)}
    return list(by_uri.values())


def _file(placed: Placed) -> File:
    return placed.uri, day_of(placed)


def _ties(key: Key, files: Sequence[Placed]) -> dict[File, list[Tie]]:
    untied = [msgspec.structs.replace(own, ties=()) for own in sorted(files, key=_file)]
    groups = _by_submission(key, [log for own in untied if own.is_log for log in captures_of([own])])
    dates = grouped((own for own in untied if not own.is_log), day_of)
    runs = [run for own in dates for run in runs_of(place(own))]
    claims = {run: Claims.of(run.captures) for run in runs}
    served = {
        logs: _of_one_submission(logs, [r for r in runs if logs.claims.allow(claims[r]) and fits(logs, r, key)], key)
        for logs in groups
    }
    ties: dict[File, list[Tie]] = {}
    joined: dict[Logs, list[Run]] = defaultdict(list)
    for run in runs:
        own = _undisputed(run, [logs for logs in groups if run in served[logs]])
        for logs in own:
            joined[logs].append(run)
        for file, places in _lent(run, Logs([log for logs in own for log in logs.captures])):
            earlier = ties[file][0].places if file in ties else ()
            ties[file] = [Tie(key.number, run.run_date, places=tuple(sorted({*earlier, *places}, key=lambda p: p[:2])))]
    for logs in groups:
        ties |= _anchored(key, logs, joined[logs])
    return ties


def _by_submission(key: Key, logs: list[RunCapture]) -> list[Logs]:
    def submission(log: RunCapture) -> object:
        return key.kind == "folder" and (tuple(scheduler_ids(log.lead.placed)[:1]) or name_of(log))

    pending, done = grouped(logs, submission), []
    while pending:
        group = pending.pop()
        if len(group) > 1 and conflict(group):
            pending += next(parts for split in _SPLITS if len(parts := grouped(group, split)) > 1)
        else:
            done.append(Logs(by_importance(group)))
    return done


def _of_one_submission(logs: Logs, runs: list[Run], key: Key) -> list[Run]:
    """Where a folder holds several jobs' captures, or several submissions', only process ids say whose the log is."""
    is_same = {run: logs.has_processes_of(run) for run in runs}
    if any(is_same.values()):
        runs = [run for run in runs if is_same[run] is not False]
    if key.kind != "folder":
        return runs
    for alike in grouped(runs, lambda run: run.captures[0].lead.naming.profiler):
        pids = {(rank.rank, rank.pid) for run in alike for rank in ranks_of(run) if rank.pid}
        if len(dict(pids)) < len(pids) or len({run.job for run in alike}) > 1:
            runs = [run for run in runs if run not in alike or is_same[run]]
    return runs


def _undisputed(run: Run, claimants: list[Logs]) -> list[Logs]:
    """None, where logs of several launches may each be the run's."""
    sure = [log for logs in claimants if logs.has_processes_of(run) for log in logs.captures]
    others = [logs for logs in claimants if not logs.has_processes_of(run)]
    others = [logs for logs in others if not (sure and conflict([*sure, *logs.captures]))]
    for some in (others, []):
        kept = [logs for logs in claimants if logs.has_processes_of(run) or logs in some]
        if not conflict([log for logs in kept for log in logs.captures]):
            return kept
    return []


def _lent(run: Run, logs: Logs) -> Iterator[tuple[File, list[Lent]]]:
    for capture, ranks in run.ranks.items():
        processes = map(logs.process_of, ranks)
        if places := [Lent(capture.lead.position, at, own) for at, own in enumerate(processes) if own]:
            yield _file(capture.lead.placed), places


def _anchored(key: Key, logs: Logs, runs: Sequence[Run]) -> dict[File, list[Tie]]:
    """A log is in one run, so that its steps count once: the first profile's, or that of the dumps of its hang."""
    has_hung = any(WATCHDOG_TIMEOUTS.name in log.lead.outline.tables for log in logs.captures)

    def order(run: Run) -> tuple[object, ...]:
        first = run.captures[0]
        return (
            first.lead.placed.is_dump != has_hung,
            not first.is_compared,
            run.run_date,
            moment_of(run) or 0,
            first.key,
        )

    ties = {}
    for placed in (log.lead.placed for log in logs.captures):
        is_fixed = placed.labels["date"].origin in EXPLICIT
        anchors = [run.captures[0] for run in sorted(runs, key=order)] + logs.captures[:1] * (len(logs.captures) > 1)
        for anchor in anchors:
            if (day := day_of(anchor.lead.placed)) == placed.own_date or not is_fixed:
                ties[_file(placed)] = [Tie(key.number, day, anchor.key, not anchor.lead.placed.is_log)]
                break
    return ties
