"""Writes results to standard output, and progress and errors to standard error.

Rich is imported on first use, since a script that asks for JSON should not wait for it.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path
from typing import IO, Any

import click

import ingot.progress
from ingot.errors import Error

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
seconds_option = click.option(
    "--seconds",
    type=click.FloatRange(0, 3600),
    default=1.0,
    show_default=True,
    help="About how long to measure for.",
)

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_WIDTH_OF_A_FILE = 1000


def printable(text: str) -> str:
    """Spell out control characters, so that a model's names cannot command the terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def show(text: str = "", bold: bool = False) -> None:
    click.secho(printable(text), bold=bold or None)


def show_wrapped(text: str) -> None:
    """An indented paragraph."""
    width = min(shutil.get_terminal_size().columns, 100)
    show(
        textwrap.fill(
            text, width, initial_indent="  ", subsequent_indent="  ", break_long_words=False
        )
    )


def show_json(value: Any) -> None:
    click.echo(json.dumps(value, allow_nan=False))


def show_error(error: Exception) -> None:
    text = str(error)
    if isinstance(error, OSError) and error.filename:
        text = f"{error.filename}: {error.strerror}"
    click.echo(click.style("error: ", "red", bold=True) + printable(text), err=True)


def show_note(text: str) -> None:
    click.echo(click.style("note: ", "yellow") + printable(text), file=sys.stderr)


def show_table(headings: Sequence[str], rows: Iterable[Sequence[str]], align: str = "") -> None:
    """There may be no headings. `align` has `<` or `>` for each of the first columns."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, show_header=bool(headings))
    for heading, side in zip_longest(headings, align, fillvalue=""):
        table.add_column(Text(heading), justify="right" if side == ">" else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    is_terminal = sys.stdout.isatty()
    console = Console(width=None if is_terminal else _WIDTH_OF_A_FILE, force_terminal=is_terminal)
    with console.capture() as captured:
        console.print(table)
    for line in captured.get().strip("\n").splitlines():
        click.echo(line.rstrip())


@contextmanager
def progress(step: str) -> Iterator[Callable[..., None]]:
    """On a terminal, show a step and the time so far.

    Gives a function that names the next step, and may say what fraction of the work is done.
    """
    if not sys.stderr.isatty():
        yield lambda step, fraction=None: None
        return
    ingot.progress.is_shown = False
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    text = TextColumn("{task.description}", markup=False)
    columns = SpinnerColumn(), text, BarColumn(20), TimeElapsedColumn()
    style: dict[str, Any] = {"transient": True, "refresh_per_second": 4, "redirect_stdout": False}
    # With a descriptor of its own, it goes on while a library's logs are being thrown away.
    with (
        open(os.dup(sys.stderr.fileno()), "w", encoding=sys.stderr.encoding) as terminal,
        Progress(*columns, console=Console(file=terminal), **style) as display,
    ):
        task = display.add_task(printable(step), total=None)
        yield lambda step, fraction=None: display.update(
            task, description=printable(step), completed=fraction, total=fraction and 1
        )


@contextmanager
def without_native_logs() -> Iterator[None]:
    """Quieten TensorFlow. The logs of its import ignore its setting, so they are thrown away."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    original = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(original, 2)
        os.close(original)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def duration(seconds: float) -> str:
    return _scaled(seconds * 1e9, ("ns", "µs", "ms", "s"))


def size(byte_count: float) -> str:
    return _scaled(byte_count, ("B", "kB", "MB", "GB"))


def _scaled(amount: float, units: Sequence[str]) -> str:
    """Three significant digits, in the first unit that needs no more."""
    for unit in units[:-1]:
        if amount < 999.5:
            return f"{amount:.3g} {unit}"
        amount /= 1000
    return f"{amount:,.2f} {units[-1]}"


def tensor_type(dtype: Any, shape: Sequence[int | None] | None) -> str:
    """As in `float32[?, 8]`, for a NumPy type. Either part may be unknown."""
    sizes = "..." if shape is None else ", ".join("?" if x is None else str(x) for x in shape)
    return f"{type_name(dtype) or 'any'}[{sizes}]"


def type_name(dtype: Any) -> str | None:
    if dtype is None:
        return None
    return "string" if dtype.hasobject else str(dtype.names[0] if dtype.names else dtype.name)


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is whole."""
    if not path.parent.is_dir():
        raise Error(f"cannot write {path}, since there is no folder {path.parent}")
    unfinished = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with unfinished.open("wb") as file:
            yield file
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
