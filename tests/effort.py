"""How often the tests repeat themselves. `make thorough` asks for more than `make test` can fit."""

import os


def amount(*, quick, thorough):
    return thorough if os.environ.get("THOROUGH") == "1" else quick
