import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from ingot.cli import main

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def ingot(monkeypatch, tmp_path):
    """Runs a command in an empty folder, and checks its exit code. JSON output is parsed."""
    monkeypatch.setenv("INGOT_CACHE_DIR", "")
    monkeypatch.chdir(tmp_path)

    def run(*words, code=0, input=None):
        result = CliRunner().invoke(main, list(map(str, words)), input, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return json.loads(result.stdout) if "--json" in words and result.stdout else result.output

    return run


@pytest.fixture
def digits():
    return EXAMPLES / "digits"


@pytest.fixture
def custom_op():
    """The example's folder. Its kernels are forgotten afterwards."""
    from ingot.tf import registry

    yield EXAMPLES / "custom_op"
    registry.remove("RmsNorm")
    registry.remove("Median")


@pytest.fixture
def graph(tmp_path):
    """Writes a GraphDef. A node is a name, an op and its inputs; an input is a name and a type."""

    def write(*nodes, **inputs):
        lines = [
            f'node {{ name: "{name}" op: "Placeholder"'
            f' attr {{ key: "dtype" value {{ type: DT_{dtype} }} }} }}'
            for name, dtype in inputs.items()
        ]
        for name, op, *sources in nodes:
            listed = " ".join(f"input: {json.dumps(source)}" for source in sources)
            typed = 'attr { key: "T" value { type: DT_FLOAT } }'
            lines.append(f'node {{ name: {json.dumps(name)} op: "{op}" {listed} {typed} }}')
        (tmp_path / "graph.pbtxt").write_text("\n".join(lines))
        return tmp_path / "graph.pbtxt"

    return write


@pytest.fixture
def saved(tmp_path):
    """Saves a function of TensorFlow's as a model, with whatever it needs tracked."""
    import tensorflow as tf

    def save(function, *specs, **tracked):
        module = tf.Module()
        module.tracked = tracked
        module.serve = tf.function(function, input_signature=specs, autograph=False)
        tf.saved_model.save(module, str(tmp_path / "model"), signatures=module.serve)
        return tmp_path / "model"

    return save


@pytest.fixture
def same(tmp_path):
    """Writes a graph that gives back its inputs, each of a type and a shape."""

    def write(**inputs):
        nodes = []
        for name, (dtype, *shape) in inputs.items():
            sizes = " ".join(f"dim {{ size: {size or -1} }}" for size in shape)
            nodes += [
                f'name: "{name}" op: "Placeholder" attr {{ key: "dtype" value {{ type: DT_{dtype}'
                f' }} }} attr {{ key: "shape" value {{ shape {{ {sizes} }} }} }}',
                f'name: "{name}_out" op: "Identity" input: "{name}"',
            ]
        (tmp_path / "same.pbtxt").write_text("\n".join(f"node {{ {node} }}" for node in nodes))
        return tmp_path / "same.pbtxt"

    return write
