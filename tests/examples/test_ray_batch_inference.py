import importlib.util
import os
import runpy
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

EXAMPLE = Path(__file__).parents[2] / "examples/ray_batch_inference.py"


@pytest.fixture
def example():
    return runpy.run_path(str(EXAMPLE))


@pytest.fixture
def ray(example):
    """A cluster of its own on this machine, whatever other cluster the environment names."""
    if not importlib.util.find_spec("ray"):
        pytest.skip("Ray is not installed")
    with (
        mock.patch.dict(os.environ, INGOT_CACHE_DIR="", INGOT_THREADS="8"),
        example["local_cluster"](num_cpus=2, object_store_memory=200 << 20) as ray,
    ):
        yield ray


@pytest.mark.parametrize(
    ("nodes", "shares"), [([1], (1, 1)), ([4, 4, 4], (6, 2)), ([0, 16, 6], (7, 3))]
)
def test_a_worker_fits_on_every_node(example, nodes, shares):
    assert example["share_out"](nodes) == shares


@pytest.mark.slow
def test_two_workers_classify_every_image_and_each_keeps_to_one_core(example, ray):
    class Watched(example["Classifier"]):
        def __call__(self, batch):
            options, results = self.classify.session.options, super().__call__(batch)
            facts = {"process": os.getpid(), "threads": options.threads}
            return results | {key: np.full(len(batch["id"]), fact) for key, fact in facts.items()}

    ray.data.DataContext.get_current().wait_for_min_actors_s = 120
    rows = example["classify"](ray, example["sample_images"](ray, 4096), 2, 1, Watched).take_all()
    assert sorted((row["id"], row["digit"]) for row in rows) == [(n, n % 10) for n in range(4096)]
    assert len({row["process"] for row in rows} - {os.getpid()}) == 2
    assert {row["threads"] for row in rows} == {1}
