import os
import shutil

import numpy as np
import pytest

import ingot
from ingot.errors import Error
from ingot.tf.formats import schema
from ingot.tf.formats.saved_model import read_saved_model
from ingot.tf.formats.signatures import Port, unique_names


def values_by_name(model):
    return {name: model.state.variables[node] for name, node in model.variable_names.items()}


def test_the_example_has_tensorflows_variables_and_signature(tf, digits):
    model = read_saved_model(digits)
    expected = {v.name.removesuffix(":0"): v.numpy() for v in tf.saved_model.load(digits).weights}
    np.testing.assert_equal(values_by_name(model), expected)
    (port,) = model.signatures["serving_default"].inputs.values()
    assert port == Port("serving_default_images:0", np.dtype(np.float32), (None, 8, 8))


def test_variables_of_one_name_are_numbered(tf, tmp_path):
    module = tf.Module()
    module.weights = [tf.Variable(float(value), name="w") for value in range(3)]
    tf.saved_model.save(module, tmp_path)
    assert values_by_name(read_saved_model(tmp_path)) == {"w": 0, "w_1": 1, "w_2": 2}


def test_numbering_never_takes_a_name_that_is_in_use():
    assert unique_names(["w", "w", "w_1"]) == ["w", "w_2", "w_1"]


def test_a_text_model_of_version_one_has_its_init_op_and_assets(version_one):
    model = read_saved_model(version_one / "saved_model")
    assert list(model.signatures) == ["predict"]
    assert model.init_ops == ("start",)
    assert values_by_name(model)["scale"] == 2
    assert model.assets.read(model.assets.paths["words:0"]) == b"one\ntwo\n"


def test_tags_choose_a_graph(version_one):
    assert read_saved_model(version_one / "saved_model", ["gpu", "train"]).signatures == {}
    with pytest.raises(Error, match=r"\['gpu', 'train'\] or \['serve'\]"):
        read_saved_model(version_one / "saved_model", "train")


def test_no_file_outside_the_model_is_read(digits):
    outside = digits.parent / "outside.txt"
    outside.write_text("private")
    (digits / "link").symlink_to(outside)
    for path in (outside, digits / ".." / "outside.txt", digits / "link"):
        with pytest.raises(Error, match="which is outside"):
            read_saved_model(digits).assets.read(bytes(path))


def test_the_file_itself_and_a_folder_of_one_version_are_accepted(digits):
    for path in (digits / "saved_model.pb", digits.parent):
        assert list(read_saved_model(path).signatures) == ["serving_default"]


def test_a_folder_of_several_versions_lists_them(digits):
    shutil.copytree(digits, digits.parent / "2")
    with pytest.raises(Error, match=r"several versions.*/2, .*/digits"):
        read_saved_model(digits.parent)


def test_missing_weights_are_explained(digits):
    shutil.rmtree(digits / "variables")
    with pytest.raises(Error, match="copy the whole folder"):
        read_saved_model(digits)


def test_graphs_and_checkpoints_are_sent_to_load_graph(version_one):
    for path in (version_one / "no_saver.pb", version_one / "default"):
        with pytest.raises(Error, match=r"ingot\.load_graph"):
            read_saved_model(path)


def test_overwriting_the_files_leaves_what_was_read(digits):
    model = read_saved_model(digits)
    before = {name: value.copy() for name, value in values_by_name(model).items()}
    for path in digits.glob("variables/*"):
        path.write_bytes(bytes(path.stat().st_size))
    np.testing.assert_equal(values_by_name(model), before)


def test_a_recursive_restore_function_is_refused(digits):
    proto = schema.SavedModel.FromString((digits / "saved_model.pb").read_bytes())
    for function in proto.meta_graphs[0].graph_def.library.function:
        call = function.node_def.add(name="again", op="PartitionedCall")
        call.attr["f"].func.name = function.signature.name
    (digits / "saved_model.pb").write_bytes(proto.SerializeToString())
    with pytest.raises(Error, match="recursive"):
        read_saved_model(digits)


def test_weights_that_were_saved_again_are_matched_by_their_paths(tf, tmp_path):
    def module(first):
        root = tf.Module()
        root.block = tf.Module()
        setattr(root.block, "a/b.c", tf.Variable(first, name="w"))
        root.block.other = tf.Variable(first + 1, name="v")
        root.block.table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, 0)
        root.block.table.insert(np.int64([3]), [first])
        root.block.optimiser = tf.compat.v1.train.MomentumOptimizer(1, 0.5)
        root.block.optimiser.apply_gradients([(first, root.block.other)])
        return root

    root, later = module(1.0), module(5.0)
    root.short, root.table = getattr(root.block, "a/b.c"), root.block.table
    root.other = root.block.other
    tf.saved_model.save(root, tmp_path)
    tf.train.Checkpoint(later).write(str(tmp_path / "variables" / "variables"))
    model = read_saved_model(tmp_path)
    assert values_by_name(model) == {"w": 5, "v": 1, "v/Momentum": 5}
    np.testing.assert_equal(list(model.state.tables.values()), [([3], [5])])


@pytest.mark.parametrize("has_signature", [True, False])
def test_a_model_needs_no_saver(tf, tmp_path, has_signature):
    root = tf.Module()
    root.weights = [tf.Variable(float(value), name="w") for value in (2, 3)]
    root.apply = tf.function(
        lambda x: x * root.weights[0] + root.weights[1], [tf.TensorSpec([])], autograph=False
    )
    options = tf.saved_model.SaveOptions(experimental_skip_saver=True)
    tf.saved_model.save(root, tmp_path, root.apply if has_signature else {}, options)
    (function,) = ingot.load(tmp_path, cache_dir="").signatures.values()
    assert function(10) == {"output_0": 23} and dict(function.variables) == {"w": 2, "w_1": 3}


def test_a_saver_may_reshape(tf, tmp_path):
    v1 = tf.compat.v1
    for name, shape in ("model", [2, 1]), ("flat", [2]):
        with tf.Graph().as_default(), v1.Session() as session:
            session.run(v1.get_variable("w", initializer=tf.reshape([1.0, 2], shape)).initializer)
            builder = v1.saved_model.Builder(str(tmp_path / name))
            saver = v1.train.Saver(reshape=True)
            builder.add_meta_graph_and_variables(session, ["serve"], saver=saver)
            builder.save()
    model = read_saved_model(tmp_path / "model", None, str(tmp_path / "flat" / "variables"))
    assert values_by_name(model)["w"].tolist() == [[1], [2]]


@pytest.mark.parametrize("is_flat", [True, False], ids=["blobs", "mirror"])
def test_links_may_lead_where_the_graph_does_and_nowhere_else(version_one, tmp_path, is_flat):
    store, model = tmp_path / "store", tmp_path / "model"

    def link(source, destination):
        place = os.path.relpath(destination, model)
        target = store / (place.replace("/", "-") if is_flat else place)
        target.parent.mkdir(parents=True, exist_ok=True)
        os.symlink(shutil.copy(source, target), destination)

    shutil.copytree(version_one / "saved_model", model, copy_function=link)
    assets = read_saved_model(model).assets
    assert assets.read(assets.paths["words:0"]) == b"one\ntwo\n"
    (store / "deeper").mkdir()
    for number, secret in enumerate([tmp_path / "secret", store / "deeper" / "secret"]):
        secret.touch()
        (model / "assets" / str(number)).symlink_to(secret)
    for path in model / "assets" / "0", model / "assets" / "1", next(store.glob("saved_model.*")):
        with pytest.raises(Error, match="which is outside"):
            assets.read(bytes(path))
