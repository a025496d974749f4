"""Past results in SQLite. Each belongs to one browser, which alone can read or delete it."""

import hashlib
import json
import secrets
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from raycap.errors import InputError
from raycap.runs.record import now
from raycap.schema import FORMAT_VERSION

PAGE = 50
_TABLES = f"""
create table if not exists entries (
    id text primary key, owner text not null, created text not null, content text not null);
create index if not exists by_owner on entries (owner);
create table if not exists photos (
    entry text references entries on delete cascade, place integer, data blob not null,
    primary key (entry, place));
create table if not exists results (
    entry text references entries on delete cascade, content text not null);
create index if not exists by_entry on results (entry);
pragma user_version = {FORMAT_VERSION};
"""

Entry = dict[str, Any]


def _owner(browser: str) -> str:
    """So that the file does not hold what a browser signs in with."""
    return hashlib.sha256(browser.encode()).hexdigest()


class History:
    def __init__(self, path: str) -> None:
        self._path = Path(path)
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            if not self._path.exists():
                self._path.touch(0o600)
            with self._open() as database:
                (version,) = database.execute("pragma user_version").fetchone()
                if version > FORMAT_VERSION:
                    raise InputError(f"{path}: written by a newer raycap; upgrade to read it")
                if not version and database.execute("select 1 from sqlite_master").fetchone():
                    raise InputError(f"{path}: a database, but not raycap's history")
                database.executescript(f"begin; {_TABLES} commit;")
        except (OSError, sqlite3.Error) as error:
            raise InputError(f"{path}: cannot keep the history here ({error})") from None

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self._path, timeout=30)) as database, database:
            database.executescript("pragma foreign_keys = on; pragma secure_delete = on")
            yield database

    def add(self, browser: str, content: Entry, photos: Sequence[bytes]) -> str:
        entry = secrets.token_hex(12)
        with self._open() as database:
            values = entry, _owner(browser), now(), json.dumps(content)
            database.execute("insert into entries values (?, ?, ?, ?)", values)
            rows = ((entry, place, data) for place, data in enumerate(photos))
            database.executemany("insert into photos values (?, ?, ?)", rows)
        return entry

    def add_result(self, entry: str, content: Entry) -> None:
        """Nothing happens if the entry has been deleted meanwhile."""
        with self._open() as database:
            query = "insert into results select id, ? from entries where id = ?"
            database.execute(query, (json.dumps(content), entry))

    def entries(self, browser: str, page: int) -> list[Entry]:
        """The latest first."""
        query = "select id, created, content from entries where owner = ? order by rowid desc"
        with self._open() as database:
            rows = database.execute(
                f"{query} limit ? offset ?", (_owner(browser), PAGE, page * PAGE)
            )
            return [{"id": id_, "created": at, **json.loads(content)} for id_, at, content in rows]

    def results(self, browser: str, entry: str) -> list[Entry]:
        query = "select results.content from results join entries on id = entry"
        with self._open() as database:
            where = "where id = ? and owner = ? order by results.rowid"
            rows = database.execute(f"{query} {where}", (entry, _owner(browser)))
            return [{"kind": "hide"} | json.loads(content) for (content,) in rows]

    def photo(self, browser: str, entry: str, place: int = 0) -> bytes | None:
        query = "select data from photos join entries on id = entry"
        with self._open() as database:
            where = "where id = ? and owner = ? and place = ?"
            row = database.execute(f"{query} {where}", (entry, _owner(browser), place)).fetchone()
        return row and row[0]

    def delete(self, browser: str, entry: str | None = None) -> int:
        """One entry, or all of the browser's. Returns how many there were."""
        with self._open() as database:
            query = "delete from entries where owner = ? and id = coalesce(?, id)"
            return database.execute(query, (_owner(browser), entry)).rowcount
