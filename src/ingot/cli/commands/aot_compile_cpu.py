"""`ingot aot_compile_cpu`: takes the flags of `saved_model_cli`, and writes its files."""

from __future__ import annotations

from pathlib import Path

import click

from ingot.cli import output
from ingot.cli.inputs import fixed_shape_options, read_partial_shapes


@click.command("aot_compile_cpu")
@click.option("--dir", "folder", required=True, type=click.Path(path_type=Path), help="The model.")
@click.option("--tag_set", required=True, help="The graph's tags, with commas between.")
@click.option("--signature_def_key", default="serving_default", show_default=True)
@click.option("--output_prefix", required=True, help="Gives PREFIX.h, PREFIX.o and the rest.")
@click.option("--cpp_class", required=True, help="The class to write, as in space::Name.")
@click.option("--target_triple", help="By default, this machine's.")
@click.option("--target_cpu", help="By default there is a variant for each kind of CPU.")
@click.option("--checkpoint_path", help="A checkpoint to use in place of the model's own.")
@click.option("--variables_to_feed", default="", help="Names with commas between, or 'all'.")
@click.option("--multithreading", type=bool, default=False, help="Whether it can use threads.")
@click.option("--threads", default=4, show_default=True, help="How many, if it can.")
@fixed_shape_options
def command(
    folder: Path,
    tag_set: str,
    signature_def_key: str,
    output_prefix: str,
    cpp_class: str,
    target_triple: str | None,
    target_cpu: str | None,
    checkpoint_path: str | None,
    variables_to_feed: str,
    multithreading: bool,
    threads: int,
    shapes: tuple[str, ...],
    batch: int | None,
) -> None:
    """Stand in for saved_model_cli aot_compile_cpu."""
    from ingot.aot import drop_ins, targets
    from ingot.aot.shapes import InputShapes

    header, function_object, metadata, constants, makefile = (
        Path(output_prefix + ending)
        for ending in (".h", ".o", "_metadata.o", "_constants.o", "_makefile.inc")
    )
    outputs = drop_ins.Outputs(
        cpp_class, header, function_object, [metadata, constants], makefile=makefile
    )
    variants = targets.variants(target_triple or None, [target_cpu] if target_cpu else [])
    fed = "all" if variables_to_feed.lower() == "all" else _split(variables_to_feed)
    with output.progress("Translating") as report:
        tags = _split(tag_set)
        function = drop_ins.load_signature(folder, tags, signature_def_key, checkpoint_path)
        given = read_partial_shapes(function.inputs, shapes)
        model = drop_ins.signature_model(
            function, InputShapes(given, batch, allows_open=False), fed, variants[0].architecture
        )
        drop_ins.write_class(model, outputs, variants, threads if multithreading else 1, report)


def _split(names: str) -> list[str]:
    return [name.strip() for name in names.split(",") if name.strip()]
