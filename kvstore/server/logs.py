"""A node's log on standard error: lines of text, or one JSON object to a line."""

import logging
import sys
import traceback
from datetime import UTC, datetime
from typing import Any

import orjson

# Any other exception may quote what it was given, which may be a value or a token.
_QUOTE_NO_DATA = AssertionError, AttributeError, ImportError, NameError, OSError, TypeError


class TextLines(logging.Formatter):
    def formatException(self, exc_info: Any) -> str:
        return _describe(exc_info[1], set())


def _describe(error: BaseException, seen: set[int]) -> str:
    """A traceback, after those of its causes, without the messages that could hold data."""
    seen.add(id(error))
    cause = error.__cause__ if error.__suppress_context__ else error.__context__
    causes = [cause, *(error.exceptions if isinstance(error, BaseExceptionGroup) else ())]
    earlier = [_describe(each, seen) for each in causes if each and id(each) not in seen]
    frames = "".join(traceback.format_tb(error.__traceback__))
    message = error if isinstance(error, _QUOTE_NO_DATA) else "(its message is withheld)"
    own = f"Traceback (most recent call last):\n{frames}{type(error).__name__}: {message}"
    return "\n\n".join([*earlier, own])


class JsonLines(TextLines):
    def __init__(self, node: int) -> None:
        super().__init__()
        self._node = node

    def format(self, record: logging.LogRecord) -> str:
        texts = {
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            texts["exception"] = self.formatException(record.exc_info)
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": time, "node": self._node}
        # A path that is not UTF-8 comes with lone surrogates, which JSON cannot carry.
        line |= {
            name: text.encode(errors="backslashreplace").decode() for name, text in texts.items()
        }
        return orjson.dumps(line).decode()


class _ToStandardError(logging.Handler):
    """It looks the stream up each time, because the node replaces it: see `stderr`."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            sys.stderr.write(self.format(record) + "\n")
        except Exception:
            self.handleError(record)


def start(node: int, as_json: bool) -> logging.Logger:
    handler = _ToStandardError()
    as_text = TextLines(f"%(asctime)s node {node}: %(message)s")
    handler.setFormatter(JsonLines(node) if as_json else as_text)
    logging.basicConfig(handlers=[handler], level=logging.INFO)
    logging.captureWarnings(as_json)
    log = logging.getLogger("kvstore")
    sys.excepthook = lambda _, error, __: log.error("stopping: internal error", exc_info=error)
    return log
