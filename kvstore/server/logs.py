"""A node's log on standard error: lines of text, or one JSON object to a line."""

import logging
from datetime import UTC, datetime

import orjson


class JsonLines(logging.Formatter):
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


def start(node: int, as_json: bool) -> logging.Logger:
    handler = logging.StreamHandler()
    as_text = logging.Formatter(f"%(asctime)s node {node}: %(message)s")
    handler.setFormatter(JsonLines(node) if as_json else as_text)
    logging.basicConfig(handlers=[handler], level=logging.INFO)
    logging.captureWarnings(as_json)
    return logging.getLogger("kvstore")
