"""Compares the cost model's tile for each of many nests with the best that timing finds.

    python benchmarks/tile_choices.py [PART OF A NAME ...] [--cpu NAME] [--tries 10]

The model's best few tiles for a program's longest nest are each compiled and timed on one thread.
"""

import argparse
import statistics
import timeit
from unittest import mock

import numpy as np

import ingot
from ingot import hlo
from ingot.cpu.plan import nest
from ingot.cpu.plan.tile_search import candidate_tiles, choose_tile


def product(m, k, n):
    return lambda a, b: hlo.maximum(a @ b, 0), (m, k), (k, n)


def convolution(size, inputs, outputs, taps, stride=1, groups=1):
    def convolve(image, kernel):
        return hlo.convolution(image, kernel, [stride] * 2, feature_groups=groups)

    return convolve, (1, size, size, inputs), (taps, taps, inputs // groups, outputs)


def pooling(size, channels, taps, stride):
    window = hlo.Window.of([1, taps, taps, 1], [1, stride, stride, 1])
    return lambda x: hlo.reduce_window(x, -np.inf, hlo.maximum, window), (1, size, size, channels)


NESTS = {
    "product square": product(190, 200, 192),
    "product narrow": product(500, 96, 24),
    "product shallow": product(300, 12, 100),
    "product of few rows": product(5, 256, 256),
    "product of one row": product(1, 160, 384),
    "product of few columns": product(400, 128, 3),
    "convolution of colours": convolution(66, 3, 24, 3, stride=2),
    "convolution strided": convolution(23, 48, 64, 3, stride=2),
    "convolution depthwise": convolution(32, 96, 96, 3, groups=96),
    "convolution depthwise small": convolution(13, 320, 320, 3, groups=320),
    "convolution depthwise strided": convolution(41, 64, 64, 3, stride=2, groups=64),
    "convolution depthwise wide": convolution(24, 80, 80, 5, groups=80),
    "convolution in groups of 4": convolution(30, 128, 128, 3, groups=32),
    "convolution in groups of 8": convolution(22, 128, 128, 3, groups=16),
    "pooling": pooling(57, 64, 3, 2),
    "sum of long rows": (lambda x: hlo.reduce_sum(x * x, 1), (60, 900)),
    "sum of short rows": (lambda x: hlo.reduce_sum(x, 1), (3000, 20)),
    "sum of columns": (lambda x: hlo.reduce_sum(x, 0), (120, 500)),
    "sum of exponentials": (lambda x: hlo.reduce_sum(hlo.exp(x), 1), (100, 300)),
    "greatest of rows": (lambda x: hlo.reduce_max(x, 1), (300, 200)),
    "distances": (
        lambda a, b: hlo.reduce_sum(hlo.abs(a[:, None] - b[None]), 2), (100, 64), (50, 64),
    ),
    "transpose": (lambda x: hlo.transpose(x, [1, 0]) + 1, (200, 300)),
}  # fmt: skip


def timed_tiles(function, shapes, cpu, tries):
    """The seconds under each of the model's best tiles, in its order."""
    arrays = [np.random.default_rng(0).normal(size=shape).astype("float32") for shape in shapes]
    computation, seen = hlo.trace(function, [*map(hlo.ArrayType.of, arrays)]), []

    def watch(traffic, target, is_rare):
        seen.append((traffic.axes, candidate_tiles(traffic, target, is_rare)))
        return choose_tile(traffic, target, is_rare)

    def compiled(choose):
        with mock.patch.object(nest, "choose_tile", choose):
            result = ingot.compile(computation, cpu=cpu, threads=1, cache_dir="")
            result(*arrays)
        return result

    def forcing(tile):
        return lambda traffic, *rest: (
            (tile, tiles[tile]) if traffic.axes == axes else choose_tile(traffic, *rest)
        )

    first = compiled(watch)
    axes, tiles = max(seen, key=lambda pair: min(pair[1].values()))
    ranked = sorted(tiles, key=tiles.get)[:tries]
    functions = dict(zip(ranked, [first, *(compiled(forcing(tile)) for tile in ranked[1:])]))
    seconds = dict.fromkeys(ranked, np.inf)
    for _ in range(10):
        for tile, run in functions.items():
            times = timeit.repeat(lambda run=run: run(*arrays), number=1, repeat=20)
            seconds[tile] = min(seconds[tile], *times)
    return axes, seconds


def described(axes, tile):
    loops = (
        f"{'+' * axis.is_reduced}{axis.size}/{block}{'v' * (number == tile.vector_axis)}"
        for number, (axis, block) in enumerate(zip(axes, tile.blocks))
    )
    return " ".join(loops)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--cpu")
    parser.add_argument("--tries", type=int, default=10)
    arguments, losses = parser.parse_args(), []
    for name, (function, *shapes) in NESTS.items():
        if arguments.names and not any(part in name for part in arguments.names):
            continue
        axes, seconds = timed_tiles(function, shapes, arguments.cpu, arguments.tries)
        chosen, best = next(iter(seconds)), min(seconds, key=seconds.get)
        losses.append(seconds[chosen] / seconds[best])
        better = f"; best {described(axes, best)}" if best != chosen else ""
        print(
            f"{name:30}{1e6 * seconds[chosen]:7.1f} µs {losses[-1] - 1:4.0%}",
            f" {described(axes, chosen)}{better}", flush=True,
        )  # fmt: skip
    print(f"loss: geometric mean {statistics.geometric_mean(losses) - 1:.1%}")


if __name__ == "__main__":
    main()
