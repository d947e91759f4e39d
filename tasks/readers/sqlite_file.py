"""Opens a SQLite file that may be cut, damaged or hostile."""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from ..options import MIB
from ..temporary import temporary_folder
from .content import BadReport, Content

SQLITE_MAGIC = b"SQLite format 3\0"
_BATCH_ROWS = 20_000
_LEAST_ROW_BYTES = 8
_DAMAGE = (sqlite3.DatabaseError, UnicodeDecodeError)


class Database:
    """Tables and columns come and go between versions, so what is absent or unreadable gives no rows."""

    def __init__(self, connection: sqlite3.Connection, size: int) -> None:
        self._connection = connection
        self._most_batches = size // (_LEAST_ROW_BYTES * _BATCH_ROWS) + 1
        # Not views, and not virtual tables: those run the file's own SQL.
        listed = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0")
        self.tables = {name for (name,) in listed if isinstance(name, str)}
        self.is_damaged = False

    def columns(self, table: str) -> set[str]:
        return {name for (name,) in self.rows(table, f"SELECT name FROM pragma_table_info('{table}')")}

    def batches(self, table: str, query: str) -> Iterator[list[Any]]:
        if table not in self.tables:
            return
        batch: list[Any] = []
        try:
            cursor = self._connection.execute(query)
            for _ in range(self._most_batches):  # damaged pages can lead to the same rows without end
                batch.extend(row for _, row in zip(range(_BATCH_ROWS), cursor, strict=False))
                if len(batch) < _BATCH_ROWS:
                    break
                yield batch
                batch = []
        except _DAMAGE as error:
            self.is_damaged |= not str(error).startswith("no such")
        if batch:
            yield batch

    def rows(self, table: str, query: str) -> list[Any]:
        return [row for batch in self.batches(table, query) for row in batch]


@contextmanager
def opened(content: Content, cure: str) -> Iterator[Database]:
    """A private copy, which is only read. `cure` ends the message for a file that cannot be opened."""
    with temporary_folder() as folder:
        path = folder / "database.sqlite"
        page_bytes = max(int.from_bytes(content.head.data[16:18]), 1)
        page_bytes = 65536 if page_bytes == 1 else page_bytes
        with content.open() as stream, path.open("wb") as copy:
            shutil.copyfileobj(stream, copy, 4 * MIB)
            # SQLite would fill half a page up with zeros, and read those as times.
            size = copy.truncate(copy.tell() // page_bytes * page_bytes)
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro&immutable=1", uri=True)) as connection:
            connection.text_factory = lambda text: text.decode(errors="replace")
            try:
                # A writable schema lets SQLite read a file that is shorter than its header says.
                connection.executescript("PRAGMA writable_schema = ON; PRAGMA trusted_schema = OFF")
                database = Database(connection, size)
            except _DAMAGE as error:
                raise BadReport(f"the SQLite file is cut or damaged ({error}): {cure}") from error
            database.is_damaged = size < int.from_bytes(content.head.data[28:32]) * page_bytes
            yield database
