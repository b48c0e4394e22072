"""`ingot tfcompile`: takes the flags of TensorFlow's tool, and writes its files."""

from __future__ import annotations

import functools
import re
from pathlib import Path

import click

from ingot.cli import output
from ingot.errors import Error

_IGNORED = re.compile(
    r"--xla_|--(mlir_components|debug_info(_path_begin_marker)?|use_xla_nanort_runtime)(=|$)"
    r"|--sanitize_abilists_dataflow=|--(experimental_quantize|sanitize_dataflow)=(?i:false|0)$"
)
_path_option = functools.partial(click.option, type=click.Path(path_type=Path))
_switch = functools.partial(
    click.option, type=bool, is_flag=False, flag_value=True, default=False, metavar="[=BOOL]"
)


@click.command("tfcompile", context_settings={"ignore_unknown_options": True})
@_path_option("--graph", help="A GraphDef, binary or text.")
@_path_option("--config", required=True, help="A tf2xla.Config: feeds, fetches and variables.")
@click.option("--cpp_class", default="", help="The class to write, as in space::Name.")
@click.option("--entry_point", help="A prefix for the object's symbols.")
@_path_option("--out_header", default="out.h", show_default=True)
@_path_option("--out_function_object", default="out_model.o", show_default=True)
@_path_option("--out_metadata_object", default="out_helper.o", help="An empty object.")
@_path_option("--out_constant_buffers_object", help="Another empty object.")
@_path_option("--out_session_module", help="An empty file, for a build rule that expects one.")
@click.option("--target_triple", help="By default, this machine's.")
@click.option("--target_cpu", help="By default there is a variant for each kind of CPU.")
@click.option("--target_features", default="", help="As in +avx2,-fma.")
@_switch("--dump_fetch_nodes", help="Only print the nodes that the config fetches.")
@_switch("--gen_name_to_index", expose_value=False, help="Names can always be looked up.")
@_switch("--gen_program_shape", expose_value=False, help="Has no effect.")
@click.argument("others", nargs=-1, type=click.UNPROCESSED, metavar="")
def command(
    graph: Path | None,
    config: Path,
    cpp_class: str,
    entry_point: str | None,
    out_header: Path,
    out_function_object: Path,
    out_metadata_object: Path,
    out_constant_buffers_object: Path | None,
    out_session_module: Path | None,
    target_triple: str | None,
    target_cpu: str | None,
    target_features: str,
    dump_fetch_nodes: bool,
    others: tuple[str, ...],
) -> None:
    """Stand in for TensorFlow's tfcompile. Flags that only tune or debug XLA are ignored."""
    from ingot.aot import drop_ins, targets

    for other in others:
        if not _IGNORED.match(other):
            raise Error(f"{other!r} is not one of this command's flags")
    if dump_fetch_nodes:
        click.echo(output.printable(",".join(drop_ins.fetch_nodes(config))), nl=False)
        return
    if graph is None:
        raise Error("--graph must name the graph to compile")
    empty = [path for path in (out_metadata_object, out_constant_buffers_object) if path]
    outputs = drop_ins.Outputs(
        cpp_class,
        out_header,
        out_function_object,
        empty,
        entry_point,
        session_module=out_session_module,
    )
    cpus = [target_cpu] if target_cpu else []
    variants = targets.variants(target_triple or None, cpus, target_features)
    for name in targets.unknown_features(variants[0], target_features):
        output.show_note(f"ignoring the feature {name!r}, which is unknown for this target")
    with output.progress("Translating") as report:
        model = drop_ins.configured_model(graph, config, variants[0].architecture)
        drop_ins.write_class(model, outputs, variants, 1, report)
