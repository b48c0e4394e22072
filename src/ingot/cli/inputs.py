"""The options that give a function's inputs, and the arrays that they come to."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

import click

from ingot.cli import output
from ingot.errors import Error
from ingot.lazy import cached_property

if TYPE_CHECKING:
    import numpy as np

    from ingot.runtime.inputs import Input

_REQUEST_KEYS = ("inputs", "instances")


class Argument(str):
    """An INPUT. It is read once, since it may be standard input."""

    @cached_property
    def contents(self) -> Any:
        from ingot.cli import arrays

        return arrays.read(self)

    @property
    def signature(self) -> str | None:
        """The one that it names, if it is a TensorFlow Serving request."""
        is_whole = self == "-" or self.lstrip().startswith("{") or os.path.isfile(self)
        is_request = is_whole and _names_signature(self.contents)
        return self.contents["signature_name"] or None if is_request else None


def _names_signature(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and any(value.keys() == {"signature_name", key} for key in _REQUEST_KEYS)
        and isinstance(value["signature_name"], str)
    )


inputs_argument = click.argument("inputs", metavar="[INPUT]...", nargs=-1, type=Argument)
shape_option = click.option(
    "--shape",
    "shapes",
    metavar="[NAME=]SIZES",
    multiple=True,
    help="Make up an input of this shape, as in image=1,224,224,3.",
)


def sample_options(command: Callable[..., None]) -> Callable[..., None]:
    """For a command that makes up the inputs that it is not given."""
    return inputs_argument(shape_option(command))


def fixed_shape_options(command: Callable[..., None]) -> Callable[..., None]:
    """For a command that compiles ahead of time."""
    shapes = click.option(
        "--shape",
        "shapes",
        metavar="[NAME=]SIZES",
        multiple=True,
        help="An input's shape, as in image=1,224,224,3. A ? leaves a size as it is.",
    )
    batch = click.option("--batch", type=int, help="Fix every unknown first dimension.")
    return shapes(batch(command))


def read_inputs(ports: Sequence[Input], arguments: Sequence[str]) -> dict[str, np.ndarray]:
    """Each argument is a file or JSON, after `NAME=` unless the name is plain from elsewhere."""
    arrays: dict[str, np.ndarray] = {}
    for argument in arguments:
        for name, value in _named_values(ports, argument):
            port = _port(ports, name)
            if port.name in arrays:
                raise Error(f"the input {port.name!r} is given twice")
            arrays[port.name] = port.convert(value)
    return arrays


def _named_values(ports: Sequence[Input], argument: str) -> Iterator[tuple[str | None, Any]]:
    from ingot.cli import arrays

    name, source = _split_name(ports, argument)
    value = (
        argument if name is None and isinstance(argument, Argument) else Argument(source)
    ).contents
    if _names_signature(value):
        value = {key: value[key] for key in _REQUEST_KEYS if key in value}
    if isinstance(value, dict) and len(value) == 1:
        ((key, inner),) = value.items()
        if key in _REQUEST_KEYS and key not in (port.name for port in ports):
            value = arrays.from_serving_request(key, inner)
        elif name is not None or (key == "arr_0" and len(ports) == 1):
            value = inner
    if not isinstance(value, dict):
        yield name, value
    elif name is None:
        yield from value.items()
    else:
        raise Error(f"{source} holds several arrays by name, so give it without {name}=")


def _split_name(ports: Sequence[Input], argument: str) -> tuple[str | None, str]:
    """A name or a path may itself hold `=`, so the inputs' own names are tried first."""
    for port in sorted(ports, key=lambda port: -len(port.name)):
        for name in (port.name, port.name.removesuffix(":0")):
            if argument.startswith(f"{name}="):
                return port.name, argument[len(name) + 1 :]
    name, equals, rest = argument.partition("=")
    is_name = equals and re.fullmatch(r"[\w:-]+", name) and "/" not in rest.partition(".")[0]
    return (name, rest) if is_name else (None, argument)


def _port(ports: Sequence[Input], name: str | None) -> Input:
    if name is None and len(ports) == 1:
        return ports[0]
    for wanted in (name, f"{name}:0"):
        for port in ports:
            if port.name == wanted:
                return port
    names = ", ".join(repr(port.name) for port in ports)
    known = f"the inputs are {names}" if ports else "the model takes none"
    problem = f"there is no input {name!r}" if name else "say which input is meant, with NAME="
    raise Error(f"{problem}; {known}")


def read_shapes(ports: Sequence[Input], arguments: Sequence[str]) -> dict[str, tuple[int, ...]]:
    shapes = read_partial_shapes(ports, arguments)
    if any(None in shape for shape in shapes.values()):
        raise Error("an input that is made up needs every size")
    return cast("dict[str, tuple[int, ...]]", shapes)


def read_partial_shapes(
    ports: Sequence[Input], arguments: Sequence[str]
) -> dict[str, tuple[int | None, ...]]:
    shapes = {}
    for argument in arguments:
        name, _, sizes = argument.rpartition("=")
        if not re.fullmatch(r"(([0-9]+|\?)([,x] ?([0-9]+|\?))*)?", sizes := sizes.strip("[]()")):
            raise Error(f"a shape is whole numbers with commas between, not {sizes!r}")
        shape = tuple(None if x == "?" else int(x) for x in re.findall(r"[0-9]+|\?", sizes))
        shapes[_port(ports, name or None).name] = shape
    return shapes


def sample_inputs(
    ports: Sequence[Input], arguments: Sequence[str], shapes: Sequence[str]
) -> dict[str, np.ndarray]:
    """An array for every input, in order. Those that were not given are made up."""
    given = read_inputs(ports, arguments)
    arrays = complete(ports, given, read_shapes(ports, shapes))
    if made := [f"{x} {list(arrays[x].shape)}" for x in arrays if x not in given]:
        output.show_note(f"made up {', '.join(made)}")
    return arrays


def complete(
    ports: Sequence[Input], given: Mapping[str, np.ndarray], shapes: Mapping[str, tuple[int, ...]]
) -> dict[str, np.ndarray]:
    """An open first size is taken to be the batch, which is as in the other inputs or else 1."""
    import numpy as np

    from ingot.cli.arrays import make_up

    known = {**shapes, **{name: array.shape for name, array in given.items()}}
    batched = (x.name for x in ports if x.name in known and x.shape and x.shape[0] is None)
    batch = next((known[name][0] for name in batched if known[name]), 1)
    random, arrays = np.random.default_rng(0), {}
    for port in ports:
        if port.name in given or (port.default is not None and port.name not in shapes):
            arrays[port.name] = port.convert(given.get(port.name, port.default))
        else:
            shape = shapes[port.name] if port.name in shapes else _guess_shape(port, batch)
            arrays[port.name] = port.convert(make_up(random, port.numpy_dtype, shape))
    return arrays


def _guess_shape(port: Input, batch: int) -> tuple[int, ...]:
    if port.shape is None or None in port.shape[1:]:
        raise Error(
            f"the input {port.name!r} is {output.tensor_type(port.numpy_dtype, port.shape)};"
            " give its sizes with --shape"
        )
    return tuple(batch if size is None else size for size in port.shape)
