"""The flags that the load adds to locust's. Workers get them from the master."""

from argparse import Namespace
from typing import Any

from kvstore.api.limits import VALUE_BYTES_MAX

_NUMBERS = {  # The default, the least and the most.
    "records": (1000, 1, 10**9, "How many YCSB records to load"),
    "value-bytes": (1000, 32, VALUE_BYTES_MAX, "The size of a YCSB record or a session's value"),
    "accounts": (100, 2, 10**6, "How many accounts the transfers share"),
    "locks": (4, 1, 10**6, "How many locks the Locks users share"),
    "operations": (0, 0, 10**12, "End once each user has done this many; 0 for no limit"),
    "nodes": (3, 1, 7, "The size of the local cluster that is started if there is no --host"),
}


def add_flags(parser: Any) -> None:
    for name, (default, _, _, meaning) in _NUMBERS.items():
        on_page = name != "nodes"
        parser.add_argument(
            f"--{name}", type=int, default=default, help=meaning, include_in_web_ui=on_page
        )
    parser.add_argument(
        "--keys", choices=["zipfian", "uniform"], default="zipfian", help="How YCSB picks records"
    )
    parser.add_argument("--prefix", default="load/", help="Each run makes a new prefix under this")
    parser.add_argument("--no-discover", action="store_true", help="Use only the URLs in --host")
    # Locust would listen on every interface, and whoever reaches it can aim the load.
    parser.set_defaults(web_host="127.0.0.1", master_bind_host="127.0.0.1")


def check_flags(options: Namespace) -> None:
    """Apart from parsing, because the web page sets them too."""
    for name, (_, least, most, _) in _NUMBERS.items():
        if not least <= (given := getattr(options, name.replace("-", "_"))) <= most:
            raise ValueError(f"--{name} is from {least} to {most}, not {given}")
