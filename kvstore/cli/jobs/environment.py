"""Turn the keys under a prefix into a program's variables, and follow them as they change."""

import os
import re
import threading
import time
from collections import defaultdict
from collections.abc import Mapping

from kvstore import Client
from kvstore.api.errors import InvalidRequest, KVError, quoted
from kvstore.cli import dialogue
from kvstore.client.core.encoding import to_bytes

Variables = dict[str, str]

_NAME = re.compile(rb"[A-Z_][A-Z0-9_]*")
_SEPARATORS = bytes.maketrans(b"/-.", b"___")
_VARIABLE_BYTES_MAX = 128 * 1024 - 2  # Linux's limit on one name with its value.
_FAULTS_NAMED_MAX = 20
_SETTLE_S, _SETTLE_S_MAX = 0.2, 2  # A burst of changes causes one restart, unless it goes on.
_RETRY_S = 1


def read(db: Client, prefix: bytes) -> tuple[int, dict[bytes, bytes]]:
    """A revision, and the values that the keys had at it."""
    revision = db.txn().revision
    return revision, {to_bytes(it.key): it.raw for it in db.list(prefix, revision=revision)}


def to_variables(prefix: bytes, values: Mapping[bytes, bytes]) -> Variables:
    """`app/db/max-size` under `app/` is `DB_MAX_SIZE`. An error names each key at fault."""
    keys_by_name: dict[bytes, list[bytes]] = defaultdict(list)
    faults = []
    for key, value in sorted(values.items()):
        name = key[len(prefix) :].removeprefix(b"/").translate(_SEPARATORS).upper()
        if not _NAME.fullmatch(name):
            faults.append(f"{quoted(key)} would be {quoted(name)}, which is not a variable's name")
            continue
        keys_by_name[name].append(key)
        if b"\0" in value:
            faults.append(f"the value of {quoted(key)} has a NUL byte")
        elif len(name) + len(value) > _VARIABLE_BYTES_MAX:
            faults.append(f"the value of {quoted(key)} is too long: a variable holds 128 KiB")
    for name, keys in keys_by_name.items():
        if len(keys) > 1:
            faults.append(f"{' and '.join(map(quoted, keys))} would each be {name.decode()}")
    if faults:
        more = f"; and {len(faults) - _FAULTS_NAMED_MAX:,} more" * (len(faults) > _FAULTS_NAMED_MAX)
        named = "; ".join(faults[:_FAULTS_NAMED_MAX])
        raise InvalidRequest(f"these keys cannot be variables: {named}{more}")
    return {name.decode(): os.fsdecode(values[key]) for name, [key] in keys_by_name.items()}


class Follower:
    """Keeps `variables` up to date on a thread. They are always those of one revision."""

    def __init__(
        self, db: Client, prefix: bytes, revision: int, values: dict[bytes, bytes]
    ) -> None:
        self.variables = to_variables(prefix, values)
        self._db = db
        self._prefix = prefix
        self._first_change_s = self._last_change_s = 0.0
        self._complaint = ""
        threading.Thread(target=self._run, args=(revision, values), daemon=True).start()

    def has_settled_on_other_than(self, variables: Variables) -> bool:
        if self.variables is variables or self.variables == variables:
            self._first_change_s = 0
            return False
        now_s = time.monotonic()
        self._first_change_s = self._first_change_s or now_s
        is_quiet = now_s - self._last_change_s >= _SETTLE_S
        return is_quiet or now_s - self._first_change_s >= _SETTLE_S_MAX

    def _run(self, revision: int, values: dict[bytes, bytes]) -> None:
        is_current = True
        while True:
            try:
                if not is_current:
                    revision, values = read(self._db, self._prefix)
                    self._offer(values)
                self._follow(revision, values)
                return  # The client was closed.
            except KVError as error:  # Its place was trimmed, say, or its token revoked.
                self._complain(f"cannot follow the keys: {error.message}")
            is_current = False
            time.sleep(_RETRY_S)

    def _follow(self, revision: int, values: dict[bytes, bytes]) -> None:
        with self._db.watch(prefix=self._prefix, after=revision) as watch:
            for update in watch.updates():
                for change in update.changes:
                    if change.entry:
                        values[to_bytes(change.key)] = change.entry.raw
                    else:
                        values.pop(to_bytes(change.key), None)
                self._offer(values)

    def _offer(self, values: dict[bytes, bytes]) -> None:
        try:
            variables = to_variables(self._prefix, values)
        except InvalidRequest as error:
            self._complain(error.message)
        else:
            self._last_change_s, self._complaint = time.monotonic(), ""
            self.variables = variables

    def _complain(self, problem: str) -> None:
        if problem != self._complaint:
            self._complaint = problem
            dialogue.say(f"Error: {problem}. The program goes on with the variables that it has.")
