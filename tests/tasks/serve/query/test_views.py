from datetime import UTC, date, datetime, timedelta

from fleetprof.tasks.serve.page.notes import top_notes
from support.fleets import ask, dataset_of
from support.nights import findings_from


def on(day):
    return date(2026, 1, 1) + timedelta(day)


def fleet(out, placements):
    """Each placement is a run's day, its job, and the node of each rank, with a `!` after a straggler's."""
    runs, ranks = [], []
    for number, (day, job, nodes) in enumerate(placements):
        run = {"run_id": str(number), "run_date": on(day)}
        runs.append(run | {"job": job, "labels": f'{{"job":"{job}"}}'})
        for rank, node in enumerate(nodes.split()):
            ranks.append(run | {"rank": rank, "node": node.rstrip("!"), "is_straggler": node.endswith("!")})
    tables = findings_from(runs=runs, rank_skew=ranks)
    return dataset_of(out, 1, **{name: tables[name] for name in ("runs", "rank_skew", "node_health")})


def column(store, sql):
    return [tuple(row.values()) for row in ask(store, sql)]


def test_a_node_slow_in_two_jobs_outranks_jobs_that_are_always_unbalanced(tmp_path):
    moving = [(day, "moving", "a! b" if day % 2 else "b! a") for day in range(20)]
    pinned = [(day, "pinned", "c! d") for day in range(20)]
    store = fleet(tmp_path, [*moving, *pinned, (18, "x", "d slow!"), (19, "y", "slow! d")])
    assert column(store, "SELECT node, assessment, is_suspect FROM worst_nodes") == [
        ("slow", "several_jobs", True),
        ("c", "one_job", True),
        ("a", "unbalanced_job", False),
        ("b", "unbalanced_job", False),
    ]


def test_two_bad_nodes_that_once_held_the_same_rank_do_not_clear_each_other(tmp_path):
    store = fleet(tmp_path, [(day, "job", nodes) for day, nodes in enumerate(["a z", "b! z", "a z", "c! z"])])
    assert column(store, "SELECT follows_job FROM stragglers") == [(False,), (False,)]


def test_old_evidence_sinks_and_three_healthy_runs_clear_a_node(tmp_path):
    old = [(0, job, "drained! mended! z") for job in "xy"]
    store = fleet(tmp_path, [*old, *[(40, "w", "mended z y")] * 3, (41, "v", "z new!")])
    assert column(store, "SELECT node, is_current FROM worst_nodes") == [("new", True), ("drained", False)]


def test_a_regression_dates_from_the_first_of_its_consecutive_days(tmp_path):
    days = [{"series": series, "run_date": on(day)} for series in ("open", "over") for day in (0, 2, 4, 6)]
    flags = [
        {"series": series, "metric": "step_ns", "change": 0.2, "run_date": on(day), "onset_date": on(day)}
        for series, day in (("open", 0), ("open", 4), ("open", 6), ("over", 4))
    ]
    finding = {"finding_id": "f", "period": "all"}
    store = dataset_of(
        tmp_path,
        run_metrics=days,
        regressions=[flag | {"run_id": flag["series"]} for flag in flags],
        findings=[finding | {"kind": "regression", "is_open": True}],
        finding_runs=[finding | {"run_id": "open"}],
    )
    assert column(store, "SELECT series, onset_date, run_date, is_open FROM latest_regressions") == [
        ("open", on(4), on(6), True),
        ("over", on(4), on(4), False),
    ]


def test_estimates_and_dominant_launches_are_marked(tmp_path):
    shared = {"run_date": on(0), "max_ns": 52_400_000, "mean_ns": 3e5}
    variance = [
        shared | {"run_id": "a", "within_cv": 0.1, "max_launch_share": 0.5, "basis": "exact"},
        shared | {"run_id": "b", "within_cv": 0.9, "max_launch_share": 0.73, "basis": "estimated"},
    ]
    runs = [{"run_id": name, "job": name, "is_replayed": False, "run_date": on(0)} for name in "ab"]
    store = dataset_of(tmp_path, allreduce_variance=variance, runs=runs)
    note = "one launch of 52.4 ms is 73% of the variance"
    assert column(store, "SELECT is_estimated, note FROM noisiest_allreduces") == [(True, note), (False, None)]
    assert top_notes(store, [str(on(0))])[-1].endswith(f"(estimated), but {note}.")


def test_all_reduces_rank_by_lost_time_and_date_from_the_last_quiet_day(tmp_path):
    days = [("a", 0, 0.2), ("a", 1, 0.01), ("a", 2, 0.1), ("a", 2, 0.02), ("a", 3, None), ("a", 5, 0.3), ("b", 1, 0.06)]
    ids = [{"run_id": str(number), "run_date": on(day)} for number, (_, day, _) in enumerate(days)]
    store = dataset_of(
        tmp_path,
        runs=[run | {"job": job, "is_replayed": False} for run, (job, _, _) in zip(ids, days, strict=True)],
        allreduce_variance=[run | {"within_cv": 0.1} for run in ids],
        allreduce_losses=[run | {"lost_share": share} for run, (_, _, share) in zip(ids, days, strict=True)],
    )
    assert column(store, "SELECT lost_share, noisy_since FROM noisiest_allreduces") == [
        *((0.3, on(2)), (0.2, on(0)), (0.1, on(2)), (0.06, on(1))),
        *((0.02, None), (0.01, None), (None, None)),
    ]


def test_replayed_launches_and_samples_are_not_fleet_time(tmp_path):
    names = ("kernel", "total_ns", "launches", "basis", "is_replayed")
    rows = [("a", 10, 1, "exact", False), ("a", 20, 3, "estimated", False), ("b", 10, 1, "exact", False)]
    rows += [("b", 999, 1, "exact", True), ("c", 999, 1, "sampled", False)]
    rows = [dict(zip(names, row, strict=True), run_date=on(0)) for row in rows]
    sql = "SELECT kernel, fleet_share, mean_ns, is_estimated FROM top_kernels"
    assert column(dataset_of(tmp_path, kernel_stats=rows), sql) == [("a", 0.75, 7.5, True), ("b", 0.25, 10, False)]


def test_a_source_is_judged_by_its_last_try(tmp_path):
    now = datetime.now(UTC).replace(microsecond=0)

    def attempt(source, days_ago, newest, message=None):
        times = {"started_at": now - timedelta(days_ago), "newest_file_at": newest and now - timedelta(newest)}
        return {
            "source": source,
            "status": "failed" if message else "ok",
            "message": message,
            "run_date": on(0),
            **times,
        }

    tries = [attempt("mended", 2, None, "down"), attempt("mended", 0, 1), attempt("quiet", 0, 4)]
    store = dataset_of(tmp_path, source_runs=[*tries, attempt("dead", 1, 2), attempt("dead", 0, None, "down")])
    assert column(store, "SELECT source, silent_days, message FROM source_freshness") == [
        ("dead", 2, "down"),
        ("quiet", 4, None),
        ("mended", 1, None),
    ]
    assert column(store, "SELECT status, uri FROM ingestion_problems") == [("source_failed", "dead")]
