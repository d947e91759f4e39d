"""A wrong declaration is refused at start-up, and a new version rebuilds only what depends on it."""

from dataclasses import replace

import pytest

from fleetprof.schemas import tables
from fleetprof.schemas.common import RUN_ID
from fleetprof.schemas.declare import Table
from fleetprof.tasks.derive import registry
from fleetprof.tasks.derive.derivation import Derivation
from fleetprof.tasks.errors import PipelineError
from support.command import fleetprof, install_plugin
from support.pipeline import all_rows, ingest, problems
from support.reports import by_process, put

SOUND = Derivation("mine", "run", ["kernel_stats"], [Table("mine", "", (RUN_ID,))], lambda kernel_stats: kernel_stats)


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"inputs": ["kernel_stat"]}, "no input 'kernel_stat' in the scope run; did you mean 'kernel_stats'"),
        ({"inputs": "kernel_stats"}, "must be a list"),
        ({"inputs": ["regressions"]}, "no input 'regressions' in the scope run"),
        ({"inputs": ["ranks"], "scope": "date"}, "no input 'ranks' in the scope date"),
        ({"inputs": ["mine"]}, "read each other's tables: mine"),
        ({"inputs": ["kernel_stats", "runs"]}, "its function must take kernel_stats, runs"),
        ({"scope": "runs"}, "no scope 'runs'; did you mean 'run'"),
        ({"scope": "history"}, "needs `partition=PERIOD`"),
        ({"settings": ["late_shares"]}, "no setting 'late_shares'"),
        ({"outputs": ["mine"]}, "a list of `Table`s"),
        ({"outputs": [Table("reports", "", (RUN_ID,))]}, "another table named reports"),
        ({"name": "hangs"}, "the same name"),
    ],
    ids=str,
)
def test_a_wrong_declaration_says_what_is_wrong(changes, complaint):
    assert SOUND in registry.checked([*registry.DERIVATIONS, SOUND])
    with pytest.raises(PipelineError, match=complaint):
        registry.checked([replace(SOUND, **changes), *registry.DERIVATIONS])


def test_no_table_is_published_without_its_entry_in_the_dictionary():
    assert registry.TABLES.keys() == tables.TABLES.keys()


def test_a_plugin_with_a_mistyped_input_stops_the_command(tmp_path):
    env = install_plugin(tmp_path, "[fleetprof.derivations]\ntypo = typo:DERIVATION\n")
    put(
        tmp_path / "typo.py",
        "from fleetprof.schemas.declare import Table\nfrom fleetprof.tasks.derive.derivation import Derivation\n"
        "DERIVATION = Derivation('typo', 'run', ['kernel_stat'], [Table('typo', '', ())], print)\n",
    )
    done = fleetprof("ddl", tmp_path, env=env, status=1)
    assert "the derivation typo is declared wrongly: there is no input 'kernel_stat'" in done.stderr


@pytest.mark.parametrize(
    ("raised", "called", "spared"),
    [
        ("rank_placements", {"rank_placements"}, {"kernel_stats", "stragglers", "runs", "node_health", "regressions"}),
        ("run_metrics", {"run_metrics", "regressions"}, {"node_health", "rank_placements"}),
        ("node_health", {"node_health"}, {"kernel_stats", "regressions"}),
    ],
)
def test_a_new_version_rebuilds_its_tables_and_their_readers_only(tmp_path, monkeypatch, raised, called, spared):
    put(tmp_path / "in/2026-03-01/node_1/job.csv", by_process([1000, 1000, 1500]))
    ingest(tmp_path / "in", out := tmp_path / "out")
    before, calls = all_rows(out), set()

    def watched(derivation):
        def function(*tables, **options):
            calls.add(derivation.name)
            return derivation.function(*tables, **options)

        return replace(derivation, function=function, version=derivation.version + (derivation.name == raised))

    monkeypatch.setattr(registry, "DERIVATIONS", list(map(watched, registry.DERIVATIONS)))
    assert ingest(tmp_path / "in", out).failure is None
    assert (called - calls, spared & calls) == (set(), set())
    assert (all_rows(out), problems(out)) == (before, [])
