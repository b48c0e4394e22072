import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

QUICK = "--seconds", 0
MARKUP = "</pre></svg><script>document.title='x'</script><img src=a onerror=alert(1)>&amp;\"'"


def test_kernels_have_their_nodes_sources_and_share(ingot, digits):
    kernels = ingot("profile", digits, "--shape", "500,8,8", *QUICK, "--json")["kernels"]
    assert sum(kernel["share"] for kernel in kernels) == pytest.approx(1)
    convolution, dense = (
        next(kernel for kernel in kernels if f"digits/{name}" in kernel["nodes"])
        for name in ("conv2d/convolution", "dense/MatMul")
    )
    flops = dense["flops_per_second"] * dense["seconds"]
    assert flops == pytest.approx(2 * 500 * 144 * 32, rel=0.1)
    upstream = list(dense["sources"])
    for number in upstream:
        upstream += kernels[number]["sources"]
    assert convolution["number"] in upstream
    assert "GFLOP/s" in ingot("profile", digits, *QUICK)


def test_a_layer_has_the_time_of_all_its_kernels(ingot, saved):
    def normalise(x):
        with tf.name_scope("norm"):
            mean, variance = tf.nn.moments(x, [0])
            x = (x - mean) / variance
        with tf.name_scope("mix"):
            return x @ x

    model = saved(normalise, tf.TensorSpec([24, 24]))
    report = ingot("explain", model, *QUICK, "--json")
    layers = {layer["name"]: layer for layer in report["layers"]}
    assert layers.keys() == {"norm", "mix"} and len(layers["norm"]["kernels"]) > 1
    for layer in layers.values():
        times = [report["kernels"][number]["seconds"] for number in layer["kernels"]]
        assert layer["seconds"] == pytest.approx(sum(times))
    assert sum(layer["share"] for layer in layers.values()) == pytest.approx(1)
    assert "<td>norm</td>" in Path("explain.html").read_text()


def test_blocks_that_are_alike_each_keep_their_own_kernels(ingot, saved):
    def blocks(x):
        for name in "first", "second":
            with tf.name_scope(name):
                weights = tf.constant(np.random.rand(2, 384, 384), tf.float32)
                heads = tf.transpose(tf.reshape(x @ weights[0], [2, -1, 6, 64]), [0, 2, 1, 3])
                mixed = tf.nn.softmax(tf.matmul(heads, heads, transpose_b=True)) @ heads
                x += tf.reshape(tf.transpose(mixed, [0, 2, 1, 3]), x.shape) @ weights[1]
        return x

    report = ingot("profile", saved(blocks, tf.TensorSpec([2, 197, 384])), *QUICK, "--json")
    counts = {layer["name"]: len(layer["kernels"]) for layer in report["layers"]}
    assert counts["first"] == counts["second"] > 4


def test_the_iterations_of_a_loop_are_counted(ingot, saved):
    def repeat(x, count):
        return tf.while_loop(lambda n, _: n < count, lambda n, x: (n + 1, tf.sin(x)), (0, x))[1]

    model = saved(repeat, tf.TensorSpec([64]), tf.TensorSpec([], tf.int32))
    kernels = ingot("profile", model, "count=37", "--threads", 1, *QUICK, "--json")["kernels"]
    assert [kernel["runs"] for kernel in kernels if "while/Sin" in kernel["nodes"]] == [37]


def test_each_stage_is_profiled(ingot, saved):
    def function(x):
        return tf.exp(tf.strings.to_number(tf.strings.as_string(tf.sin(x))))

    kernels = ingot("profile", saved(function, tf.TensorSpec([4])), *QUICK, "--json")["kernels"]
    assert [(kernel["stage"], *kernel["nodes"]) for kernel in kernels] == [(0, "Sin"), (1, "Exp")]


def test_open_sizes_are_asked_for(ingot, graph):
    path = graph(("y", "Neg", "x"), x="FLOAT")
    assert "--shape" in ingot("profile", path, code=2)
    assert "whole numbers" in ingot("profile", path, "--shape", "-1,3", code=2)


def test_the_page_holds_names_as_text_and_has_assembly(ingot, graph):
    ingot("explain", graph((MARKUP, "Exp", "x"), x="FLOAT"), "[1, 2]", *QUICK)
    page = Path("explain.html").read_text()
    assert "&lt;script&gt;" in page and "<script" not in page and "<img" not in page
    assert "exponential(" in page and " ret" in page


@pytest.mark.slow
def test_the_page_works_in_a_browser(ingot, graph):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    path = graph((MARKUP, "MatMul", "x", "x"), ("y", "MatMul", MARKUP, "x"), x="FLOAT")
    ingot("explain", path, "--shape", "64,64", *QUICK)
    address, events = Path("explain.html").absolute().as_uri(), []
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium).new_page(offline=True)
        for event in "request", "console", "dialog", "pageerror":
            page.on(event, events.append)
        page.goto(address)
        assert page.title() == f"{path} · ingot"
        assert page.locator("script, img").count() == 0
        assert page.locator("svg .edge").count() >= 1

        assert MARKUP in page.locator("table").last.inner_text()
        page.locator("svg a").first.click()
        assert page.locator("section:visible li").all_inner_texts() == [MARKUP]
        page.locator("svg a").last.click()
        assert page.locator("section:visible li").first.inner_text() == "y"
        page.locator("section:visible .assembly").click()
        assert "ret" in page.locator("section:visible pre").inner_text()
        page.locator("section:visible").get_by_text("All kernels").click()
        assert page.locator("section:visible").get_attribute("id") == "overview"
        assert [event.url for event in events] == [address]


def test_every_command_takes_open_sizes_and_counts_that_depend_on_data(ingot, saved):
    import tensorflow as tf

    def positives(x):
        return {"kept": tf.exp(tf.boolean_mask(x, tf.reduce_sum(x, 1) > 1)) @ tf.transpose(x)}

    model = saved(positives, tf.TensorSpec([None, None], name="x"))
    assert "--shape" in ingot("profile", model, code=2)
    words = model, "--shape", "7,3"
    assert ingot("check", *words, "--json")["agrees"]
    assert ingot("bench", *words, "--alone", "--seconds", 0, "--json")["seconds"]["ingot"]["calls"]
    for command in "profile", "explain":
        assert "kernel" in ingot(command, *words, "--seconds", 0)
        assert ingot(command, *words, "--seconds", 0, "--json")["kernels"]
