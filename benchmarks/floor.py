"""Compares a call's time with the least that its products could take on this machine.

    python benchmarks/floor.py SAVED_MODEL INPUTS.npz

A product's floor is the longer of its arithmetic, at the rate of a large matrix product, and of its
traffic, at the rate of a vector times a matrix that no cache holds. All other work counts as free.
"""

import argparse

import numpy as np

import ingot
from ingot import hlo
from ingot.cli.profiling import measure
from ingot.cli.timing import time_calls


def product_seconds(rows, depth, columns):
    builder, x = hlo.Builder(), np.ones((rows, depth), np.float32)
    weights = hlo.constant(np.random.default_rng(0).random((depth, columns), np.float32))
    compiled = ingot.compile(builder.build(builder.parameter(hlo.f32, x.shape) @ weights))
    return min(time_calls(lambda: compiled(x), 0.3))


def peaks():
    """Floating-point operations a second, and bytes a second from memory, on all threads."""
    flops = 2 * 768**3 / product_seconds(768, 768, 768)
    return flops, 4 * 768 * 2**17 / product_seconds(1, 768, 2**17)


def is_product(site):
    """That of one row is planned as a reduction."""
    has_products = any(" multiply(broadcast" in op for op in site.ops)
    return site.kind == "contraction" or (site.kind == "reduction" and has_products)


def is_streamed(row):
    """Whether an operand is large enough to come from memory."""
    return not row.site.is_inside_a_task and row.read_bytes > 500_000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("inputs")
    arguments = parser.parse_args()
    function = ingot.load(arguments.model).signatures["serving_default"]
    inputs = dict(np.load(arguments.inputs))
    rows = measure(function, [inputs[x.name] for x in function.inputs], 0.2, lambda _: None).rows
    flops, bandwidth = peaks()
    seconds = min(time_calls(lambda: function(**inputs), 0.5))
    floor = sum(
        row.seconds
        * max(row.flops_a_second / flops, is_streamed(row) * row.bytes_a_second / bandwidth)
        for row in rows
        if is_product(row.site)
    )
    print(f"{flops / 1e9:.0f} GFLOP/s, {bandwidth / 1e9:.0f} GB/s")
    print(f"{seconds * 1e3:.2f} ms, with a floor of {floor * 1e3:.2f}: {floor / seconds:.0%}")


if __name__ == "__main__":
    main()
