"""A progress bar on standard error, if that is a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress(label: str, total: int | None, unit: str = "bytes") -> Iterator[Callable[[int], None]]:
    """Gives a function to call with each further amount that is done. The bar goes at the end."""
    if not sys.stderr.isatty():
        yield lambda amount: None
        return
    from rich import progress as bars
    from rich.console import Console

    done = bars.DownloadColumn() if unit == "bytes" else f"{{task.completed:,}} {unit}"
    with bars.Progress(
        label,
        bars.BarColumn(),
        done,
        bars.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(label, total=total)
        yield lambda amount: bar.advance(task, amount)


@contextmanager
def spinner(label: str) -> Iterator[None]:
    """For work that cannot be measured."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console

    with Console(stderr=True).status(label):
        yield
