import tensorflow as tf


def only_signature(report):
    (signature,) = report["signatures"].values()
    return signature


def test_it_shows_types_weights_ops_and_a_verdict(ingot, digits):
    report = ingot("inspect", digits, "--json")
    signature = only_signature(report)
    assert signature["inputs"]["images"]["shape"] == [None, 8, 8]
    assert signature["outputs"]["digit"]["type"] == "int64[?]"
    assert (signature["status"], signature["ops"]["MatMul"]) == ("compiles", 2)
    assert not signature["random_nodes"]
    assert report["weights"]["digits/dense/kernel"]["bytes"] == 144 * 32 * 4
    assert "It compiles to one program" in ingot("inspect", digits)


def test_it_suggests_feeds_and_fetches_for_a_bare_graph(ingot, graph):
    nodes = ("h", "Neg", "x"), ("y", "Exp", "h"), ("gradients/g", "Mul", "y", "label")
    average = ("step", "Abs", "h"), ("update", "AssignSub", "label", "step")
    path = graph(*nodes, *average, ("init", "NoOp"), x="FLOAT", label="FLOAT")
    assert "Suggested options: --feed x:0 --fetch y:0\n" in ingot("inspect", path)


def test_the_verdict_follows_the_shapes(ingot, graph):
    path = graph(("y", "MatMul", "x", "x"), x="FLOAT")
    assert only_signature(ingot("inspect", path, "--json"))["status"] == "supported"
    assert "It compiles" in ingot("inspect", path, "--shape", "3,3")
    assert "does not compile for x:0 [2, 3]" in ingot("inspect", path, "--shape", "x=2x3", code=2)


def test_a_model_with_an_unsupported_op_is_still_described(ingot, saved):
    model = saved(lambda data: -tf.io.parse_tensor(data, tf.float32), tf.TensorSpec([], tf.string))
    printed = ingot("inspect", model, code=3)
    assert "string[]" in printed and "--feed ParseTensor:0" in printed
    assert "It compiles" in ingot("inspect", model, "--feed", "ParseTensor:0", "--shape", "4,4,3")


def test_it_points_out_dropout_that_was_left_on(ingot, saved):
    model = saved(lambda x: tf.nn.dropout(x, 0.5, name="drop"), tf.TensorSpec([4]))
    (node,) = only_signature(ingot("inspect", model, "--json"))["random_nodes"]
    assert node.startswith("drop/")
    assert "training=False" in ingot("inspect", model)


def test_it_explains_the_parts_of_ragged_and_sparse_inputs(ingot, saved):
    def total(ragged, plain, sparse):
        return tf.reduce_sum(ragged.flat_values) + plain + tf.reduce_sum(sparse.values)

    ragged = tf.RaggedTensorSpec([None, None, None], tf.float32)
    model = saved(total, ragged, tf.TensorSpec([]), tf.SparseTensorSpec([None, 3]))
    inputs = only_signature(ingot("inspect", model, "--json"))["inputs"]
    assert {name: port.get("note", "").partition(":")[0] for name, port in inputs.items()} == {
        "plain": "",
        "ragged": "ragged values",
        "ragged_1": "ragged row splits of axis 1",
        "ragged_2": "ragged row splits of axis 2",
        "sparse": "sparse indices",
        "sparse_1": "sparse values",
        "sparse_2": "sparse dense shape",
    }


def test_it_says_that_open_sizes_stay_general(ingot, saved):
    specs = [tf.TensorSpec([None, None, 4], name=name) for name in "xy"]
    model = saved(lambda x, y: tf.nn.softmax(tf.matmul(x, y, transpose_b=True)) @ x, *specs)
    signature = only_signature(ingot("inspect", model, "--json"))
    assert (signature["status"], signature["open_sizes"]["general"]) == ("compiles", True)
    assert "Its open sizes stay general" in ingot("inspect", model)


def test_it_names_the_node_that_fixes_a_size(ingot, saved):
    def spectrum(x, window):
        return tf.abs(tf.signal.fft(tf.cast(x * window, tf.complex64), name="transform"))

    specs = tf.TensorSpec([None, None], name="x"), tf.TensorSpec([None, None], name="window")
    found = only_signature(ingot("inspect", model := saved(spectrum, *specs), "--json"))
    fixers = {(x["input"], x["axis"]): x["fixed_by"] for x in found["open_sizes"]["sizes"]}
    node = "node 'transform' (FFT)"
    assert fixers == {("x", 0): None, ("x", 1): node, ("window", 0): None, ("window", 1): node}
    assert found["open_sizes"]["general"] is False
    assert f"Dimension 1 of x is fixed by {node}" in ingot("inspect", model)
