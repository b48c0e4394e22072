"""`tfcompile` and `aot_compile_cpu`, as their callers and their callers' builds use them."""

import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.compiler.tf2xla import tf2xla_pb2
from toolchains import program_output, published, run

from ingot.aot import SDK

SMALL_GRAPHS = """tfadd tfassert_eq tfcond tffunction tfgather tfmatmul tfmatmulandadd tfsplits
    tftop_k tfvariable tfvariable_readonly tfvariable_sequential_updates"""

_EXCHANGE = """
void exchange(tensorflow::XlaCompiledCpuFunction&& model) {
  for (int at = 0; at < model.num_args(); ++at) {
    if (!fread(model.arg_data(at), model.arg_size(at), 1, stdin)) exit(1);
  }
  if (!model.Run()) exit(2);
  for (int at = 0; at < model.num_results(); ++at) {
    fwrite(model.result_data(at), model.result_size(at), 1, stdout);
  }
}
"""


def cpp_output(folder, source, *objects):
    return program_output(folder, source, f"-I{SDK / 'include'}", *objects, language="cc")


def tfcompile(command, graph, config, prefix, cpp_class, *flags, code=0):
    return command(
        "tfcompile",
        f"--graph={graph}",
        f"--config={config}",
        f"--cpp_class={cpp_class}",
        f"--out_header={prefix}.h",
        f"--out_function_object={prefix}.o",
        f"--out_metadata_object={prefix}_metadata.o",
        *flags,
        code=code,
    )


def tensorflows_answers(graph_path, config_path):
    """Arguments for a graph, and then its fetches and the variables that it may write."""
    config = text_format.Parse(config_path.read_text(), tf2xla_pb2.Config())
    definition = tf.compat.v1.GraphDef()
    if graph_path.suffix == ".pb":
        definition.ParseFromString(graph_path.read_bytes())
    else:
        text_format.Parse(graph_path.read_text(), definition)
    random = np.random.default_rng(0)

    def sample(dtype, shape):
        sizes = [dimension.size for dimension in shape.dim]
        values = (
            random.normal(0, 0.05, sizes) if dtype.is_floating else random.integers(1, 4, sizes)
        )
        return np.asarray(values, dtype.as_numpy_dtype)

    anywhere = tf.compat.v1.ConfigProto(allow_soft_placement=True)
    with tf.Graph().as_default() as graph, tf.compat.v1.Session(config=anywhere) as session:
        tf.import_graph_def(definition, name="")
        fed, fetched = (
            [graph.get_tensor_by_name(f"{x.id.node_name}:{x.id.output_index}") for x in ports]
            for ports in (config.feed, config.fetch)
        )
        feeds = {x: sample(x.dtype, feed.shape) for x, feed in zip(fed, config.feed)}
        arguments, reads = list(feeds.values()), []
        for variable in config.variable:
            handle, dtype = graph.get_tensor_by_name(f"{variable.node_name}:0"), variable.type
            arguments.append(sample(tf.as_dtype(dtype), variable.shape))
            session.run(tf.raw_ops.AssignVariableOp(resource=handle, value=arguments[-1]))
            if not variable.readonly:
                reads.append(tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype))
        return arguments, [*session.run(fetched, feeds), *session.run(reads)]


@pytest.mark.parametrize(
    "names",
    [SMALL_GRAPHS.split(), pytest.param(["lstm_layer_inference"], marks=pytest.mark.slow)],
    ids=["small", "lstm"],
)
def test_tensorflows_own_graphs_give_its_answers(names, command, tmp_path):
    folder, arguments, wanted = published("tfcompile"), [], []
    for name in names:
        (graph,), config = folder.glob(f"{name}.pb*"), folder / f"{name}.config.pbtxt"
        flags = "--gen_name_to_index", "--gen_program_shape=false", "--xla_cpu_enable_fast_math=0"
        tfcompile(command, graph, config, tmp_path / name, f"tests::{name}", *flags)
        inputs, outputs = tensorflows_answers(graph, config)
        arguments += inputs
        wanted += outputs
    source = "".join(f'#include "{name}.h"\n' for name in names) + _EXCHANGE
    source += f"int main() {{ {' '.join(f'exchange(tests::{name}());' for name in names)} }}"
    (tmp_path / "main.cc").write_text(source)
    flags = "-Wall", "-Wextra", "-Werror", "-fno-exceptions", "-fno-rtti", f"-I{SDK / 'include'}"
    run("g++", *flags, "main.cc", *tmp_path.glob("*.o"), "-o", "main", folder=tmp_path)
    data = run(tmp_path / "main", stdin=b"".join(x.tobytes() for x in arguments))
    for want in map(np.asarray, wanted):
        have, data = np.frombuffer(data, want.dtype, want.size), data[want.nbytes :]
        np.testing.assert_allclose(have, want.ravel(), rtol=1e-4, atol=1e-5)
    assert not data


@pytest.fixture
def accumulating(tmp_path):
    """A graph that adds `x` times `scale` to `total`, and a function that writes its config."""
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [2, 3], "x")
        total, scale = tf.Variable([0.0], name="total"), tf.Variable(0.0, name="scale")
        with tf.control_dependencies([tf.debugging.Assert(x[0, 0] >= 0, ["negative"])]):
            added = total.assign_add([tf.reduce_sum(x) * scale])
        with tf.control_dependencies([added]):
            tf.transpose(x, name="y")
    (tmp_path / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())

    def write(total=""):
        (tmp_path / "config.pbtxt").write_text(f"""
            feed {{ id {{ node_name: "x" }} name: "x"
                    shape {{ dim {{ size: 2 }} dim {{ size: 3 }} }} }}
            fetch {{ id {{ node_name: "y" }} name: "y" }}
            fetch {{ id {{ node_name: "y" }} name: "y_data" }}
            fetch {{ id {{ node_name: "y" }} name: "size" }}
            fetch {{ id {{ node_name: "y" }} name: "*/\\"\\000\\n" }}
            variable {{ node_name: "total" type: DT_FLOAT shape {{ dim {{ size: 1 }} }} {total} }}
            variable {{ node_name: "scale" name: "by" type: DT_FLOAT readonly: true }}""")
        return tmp_path / "graph.pb", tmp_path / "config.pbtxt"

    return write


def test_the_class_has_tfcompiles_members(accumulating, command, tmp_path):
    tfcompile(command, *accumulating(), tmp_path / "m", "::a::b::Adder", "--entry_point=entry")
    source = r"""
        #include "m.h"
        using a::b::Adder;
        int main() {
          Adder model;
          void* const first = model.arg_data(0);
          model.arg0(0, 2) = 3;
          model.arg_x(1, 0) = 4;
          *const_cast<float*>(model.var_by_data()) = 2;
          assert(model.Run() && model.Run() && model.error_msg().empty());
          assert(model.var_total() == 28 && model.result_data(4) == model.var_total_data());
          const Adder& view = model;
          assert(view.result0(2, 0) == 3 && view.result_y(0, 1) == 4);
          assert(view.result1_data()[1] == 4);
          assert(view.arg0_data() == first && view.arg0_count() == 6 && view.arg_x_size() == 24);
          assert(view.num_args() == 3 && view.num_variables() == 2 && view.num_results() == 5);
          assert(view.LookupArgIndex("x") == 0 && view.LookupResultIndex("y_data") == 1);
          assert(view.LookupResultIndex(std::string("*/\"\0\n", 5)) == 3);
          assert(view.LookupArgIndex("y") < 0 && view.LookupResultIndex("*/\"") < 0);
          assert(view.LookupVariableIndex("by") == 2 && Adder::ArgSize(1) == 4);

          Adder bare(Adder::AllocMode::RESULTS_PROFILES_AND_TEMPS_ONLY);
          float x[6] = {1, 1}, total = 10;
          const float scale = 3;
          assert(!bare.arg_data(0) && !bare.var_total_data());
          bare.set_arg_x_data(x);
          bare.set_var_total_data(&total);
          bare.set_var_by_data(&scale);
          assert(bare.Run() && total == 16);
          x[0] = -1;
          assert(!bare.Run() && total == 16);
          puts(bare.error_msg().c_str());
        }"""
    assert "negative" in cpp_output(tmp_path, source, tmp_path / "m.o")


def test_tfcompile_says_what_is_wrong_and_writes_nothing(accumulating, command, tmp_path):
    def refusal(files, cpp_class="C", *flags):
        return tfcompile(command, *files, tmp_path / "out" / "m", cpp_class, *flags, code=2)

    assert "is readonly, but the graph writes it" in refusal(accumulating("readonly: true"))
    assert "more than one variable named 'by'" in refusal(accumulating('name: "by"'))
    assert "--cpp_class" in refusal(accumulating(), "a; b")
    assert "--grpah" in refusal(accumulating(), "C", "--grpah=x")
    assert "--sanitize_dataflow" in refusal(accumulating(), "C", "--sanitize_dataflow=true")
    assert not (tmp_path / "out").exists()


def test_tfcompile_takes_what_tf_library_passes(accumulating, command, tmp_path):
    flags = "--mlir_components=None", "--debug_info=absent.pb", "--sanitize_dataflow=false"
    flags += f"--out_session_module={tmp_path / 'm.pb'}", "--target_triple=x86_64-pc-linux"
    said = tfcompile(command, *accumulating(), tmp_path / "m", "C", *flags, "--target_features=+z")
    assert (tmp_path / "m.pb").exists() and "ignoring the feature 'z'" in said


def test_tfcompile_can_list_the_fetched_nodes(accumulating, command):
    assert command("tfcompile", f"--config={accumulating()[1]}", "--dump_fetch_nodes") == "y"


def dense(save, **specs):
    weights = tf.Variable(np.arange(6, dtype=np.float32).reshape(3, 2), name="dense/kernel")
    signatures = {key: (lambda x: {"y/z": x @ weights}, spec) for key, spec in specs.items()}
    return save(signatures, weights=weights)


def test_one_class_for_each_batch_size_links_as_in_cms(save, command, tmp_path):
    folder = dense(save, **{f"bs{n}": tf.TensorSpec([n, 3], name="x") for n in (1, 4)})
    for rows in (1, 4):
        prefix = tmp_path / f"net_bs{rows}"
        arguments = "--signature_def_key", f"bs{rows}", "--cpp_class", f"models::net_bs{rows}"
        command("aot_compile_cpu", "--dir", folder, "--tag_set", "serve", "--output_prefix", prefix,
                *arguments)  # fmt: skip
        header = "\n".join(map(str.strip, prefix.with_suffix(".h").read_text().splitlines()))
        assert re.findall(r"(?m)^namespace (\S+) \{$", header) == ["models"]
        assert (
            f"\nclass net_bs{rows} final : public tensorflow::XlaCompiledCpuFunction {{\n" in header
        )
        counts = re.findall(r"(?m)^int (arg0|result0)_count\(\) const \{\nreturn (\d+);$", header)
        assert counts == [("arg0", str(3 * rows)), ("result0", str(2 * rows))]
    source = """
        #include "net_bs1.h"
        #include "net_bs4.h"
        template <typename Model> void show(size_t row) {
          using Base = tensorflow::XlaCompiledCpuFunction;
          Model model(Base::AllocMode::ARGS_VARIABLES_RESULTS_PROFILES_AND_TEMPS);
          Base* base = &model;
          static_cast<float*>(base->arg_data(0))[3 * row + 2] = 2;
          base->Run();
          printf("%g ", model.result_fetch_y_z(row, 1));
        }
        int main() { show<models::net_bs1>(0); show<models::net_bs4>(3); }"""
    objects = list(tmp_path.glob("*.o"))
    assert len(objects) == 6 and cpp_output(tmp_path, source, *objects) == "10 10 "
    assert f"INC = -I{SDK}/include\n" in (tmp_path / "net_bs1_makefile.inc").read_text()


def test_variables_are_fed_from_another_checkpoint_on_threads(save, command, tmp_path):
    folder = dense(save, serving_default=tf.TensorSpec([None, 3], name="x"))
    later = tf.train.Checkpoint(tracked={"weights": tf.Variable(tf.fill([3, 2], 7.0))})
    arguments = ["aot_compile_cpu", "--dir", folder, "--tag_set=serve", "--cpp_class=Net"]
    arguments += ["--output_prefix", tmp_path / "m", "--variables_to_feed", "all"]
    arguments += ["--multithreading", "True", "--checkpoint_path", later.write(f"{tmp_path}/later")]
    assert "--shape x=N,3" in command(*arguments, code=2)
    command(*arguments, "--batch", 2000)
    source = """
        #include "m.h"
        int main() {
          Net net;
          net.set_thread_pool(reinterpret_cast<const Eigen::ThreadPoolDevice*>(&net));
          net.arg_feed_x(1999, 0) = 1;
          net.Run();
          printf("%g ", net.result0(1999, 1));
          const float kernel[6] = {8, 9};
          net.set_var_param_dense_kernel_data(kernel);
          net.Run();
          printf("%g", net.result0(1999, 1));
        }"""
    assert cpp_output(tmp_path, source, tmp_path / "m.o", "-pthread") == "7 9"


def test_a_written_variable_that_is_not_fed_belongs_to_the_instance(save, command, tmp_path):
    count = tf.Variable(5)
    folder = save({"next": (lambda: {"count": count.assign_add(1)},)}, count=count)
    arguments = "--signature_def_key=next", "--cpp_class=Counter", "--output_prefix", tmp_path / "m"
    command("aot_compile_cpu", "--dir", folder, "--tag_set=serve", *arguments)
    source = """
        #include "m.h"
        int main() {
          Counter one, other(Counter::AllocMode::RESULTS_PROFILES_AND_TEMPS_ONLY);
          one.Run(), one.Run(), other.Run();
          printf("%d %d %d", one.result0(), other.result0(), one.num_args());
        }"""
    assert cpp_output(tmp_path, source, tmp_path / "m.o") == "7 6 0"


_LLVM_CMAKE = """
cmake_minimum_required(VERSION 3.20)
project(advisor CXX)
include_directories(${TENSORFLOW_AOT_PATH}/include ${CMAKE_BINARY_DIR})
add_subdirectory(${TENSORFLOW_AOT_PATH}/xla_aot_runtime_src ${CMAKE_BINARY_DIR}/tf_runtime)
install(TARGETS tf_xla_runtime EXPORT Exports ARCHIVE DESTINATION lib)
install(EXPORT Exports DESTINATION lib/cmake)
set(prefix ${CMAKE_BINARY_DIR}/InlinerSizeModel)
add_custom_command(OUTPUT ${prefix}.o ${prefix}.h
  COMMAND ${TENSORFLOW_AOT_COMPILER} aot_compile_cpu --multithreading false --dir ${MODEL}
    --tag_set serve --signature_def_key action --output_prefix ${prefix}
    --cpp_class llvm::InlinerSizeModel --target_triple ${TRIPLE})
add_library(analysis SHARED advisor.cc ${prefix}.o ${prefix}.h)
target_compile_options(analysis PRIVATE -Wall -Wextra -Werror -Wcast-qual -Wnon-virtual-dtor
  -fno-exceptions -fno-rtti)
target_link_libraries(analysis PRIVATE tf_xla_runtime -Wl,-z,defs)
add_executable(advise main.cc)
target_link_libraries(advise analysis)
"""

_LLVM_CALLER = """
#include "InlinerSizeModel.h"
long advise() {
  auto model = std::make_unique<llvm::InlinerSizeModel>();
  std::vector<int64_t*> features;
  for (int at = 0; at < 42; ++at) {
    const int index = model->LookupArgIndex("feed_f" + std::to_string(at));
    if (index >= 0) features.push_back(static_cast<int64_t*>(model->arg_data(index)));
  }
  const int decision = model->LookupResultIndex("fetch_inlining_decision");
  long total = features.size();
  for (int turn = 0; turn < 2; ++turn) {
    *features[3] = turn;
    *features[21] = 7;
    model->Run();
    total = 100 * total + *static_cast<int64_t*>(model->result_data(decision));
  }
  return total;
}
"""


@pytest.mark.slow
def test_a_build_like_llvms_needs_only_the_compiler_and_the_path_named(save, command, tmp_path):
    specs = [tf.TensorSpec([1], tf.int64, f"f{at}") for at in range(40)]
    model = save({"action": (lambda *f: {"inlining_decision": f[3] * 10 + f[21]}, *specs)})
    (tmp_path / "CMakeLists.txt").write_text(_LLVM_CMAKE)
    (tmp_path / "advisor.cc").write_text(_LLVM_CALLER)
    main = '#include <cstdio>\nlong advise();\nint main() { printf("%ld", advise()); }'
    (tmp_path / "main.cc").write_text(main)
    settings = {
        "TENSORFLOW_AOT_PATH": command("paths", "root").strip(),
        "TENSORFLOW_AOT_COMPILER": Path(sys.executable).with_name("ingot"),
        "MODEL": model,
        "TRIPLE": f"{os.uname().machine}-unknown-linux-gnu",
    }
    folder = tmp_path / "build"
    run("cmake", "-S", tmp_path, "-B", folder, *(f"-D{k}={v}" for k, v in settings.items()))
    run("cmake", "--build", folder)
    assert run(folder / "advise") == b"400717"
