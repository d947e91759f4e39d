import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pyarrow as pa
import pytest

from fleetprof.tasks.derive.pieces import from_pieces
from fleetprof.tasks.sql import sql
from fleetprof.tasks.temporary import NoRoom


def test_queries_in_several_threads_see_only_their_own_tables():
    def total(number):
        return sql("SELECT stable_sum(n) AS total FROM numbers", numbers=pa.table({"n": [number] * 10}))["total"][0]

    with ThreadPoolExecutor(4) as pool:
        assert [each.as_py() for each in pool.map(total, range(40))] == list(range(0, 400, 10))
    with pytest.raises(duckdb.CatalogException):
        sql("FROM numbers")


def test_a_signal_during_a_query_stops_the_call_and_is_no_fault_of_the_query():
    sql("SELECT 1")
    earlier = signal.signal(signal.SIGUSR1, lambda *_: sys.exit(1))
    threading.Timer(0.2, signal.raise_signal, [signal.SIGUSR1]).start()
    try:
        with pytest.raises((KeyboardInterrupt, SystemExit)):
            sql("SELECT sum(hash(range)) FROM range(100_000_000_000)")
    finally:
        signal.signal(signal.SIGUSR1, earlier)


def test_a_query_with_no_room_to_spill_names_the_temporary_folder():
    little_room = "SET memory_limit = '20MB'; SET max_temp_directory_size = '1MB'"
    large_sort = "SELECT sum(n) FROM (SELECT row_number() OVER (ORDER BY hash(range)) AS n FROM range(3_000_000))"
    with pytest.raises(NoRoom, match="set TMPDIR"):
        sql(f"{little_room}; {large_sort}", stream=from_pieces([pa.table({"n": [1]})] * 2))
