"""A private temporary file for what has been read, so that a log need not fit in memory."""

import json
import os
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from papergraft.errors import SetupError
from papergraft.flows.traces.trace import Trace


class Stored(NamedTuple):
    offset: int
    size: int


class Spool:
    """The file has no name, so nothing is left behind however the process ends."""

    def __init__(self) -> None:
        self._file, self._size = tempfile.TemporaryFile(buffering=0), 0  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def put(self, value: Any) -> Stored:
        data = json.dumps(value, separators=(",", ":")).encode()
        stored = Stored(self._size, len(data))
        try:
            while data:
                written = self._file.write(data)
                data, self._size = data[written:], self._size + written
        except OSError as error:
            raise SetupError(
                f"Cannot keep the episodes in {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a folder with room for a copy of the logs."
            ) from None
        return stored

    def get(self, stored: Stored) -> Any:
        return json.loads(os.pread(self._file.fileno(), stored.size, stored.offset))


class StoredTraces(Mapping[str, Trace]):
    """Each trace is read again whenever it is asked for."""

    def __init__(self, spool: Spool, index: Mapping[str, Stored]) -> None:
        self._spool, self._index = spool, index

    def __getitem__(self, name: str) -> Trace:
        return Trace(**self._spool.get(self._index[name]))

    def __iter__(self) -> Iterator[str]:
        return iter(self._index)

    def __len__(self) -> int:
        return len(self._index)
