"""Classifies a data set of digits on a Ray cluster, with each worker on its share of the cores.

    uv run --with 'ray[data]' examples/ray_batch_inference.py

It joins the cluster that RAY_ADDRESS names. With none, it starts one that stays on this machine.
"""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import ingot

DIGITS = Path(__file__).parent / "digits"


class Classifier:
    """The model arrives as a pickle, so a worker needs no files, and compiles for its own CPU."""

    def __init__(self, model):
        self.classify = model.signatures["serving_default"]

    def __call__(self, batch):
        return {"id": batch["id"], "digit": self.classify(images=batch["image"])["digit"]}


@contextmanager
def local_cluster(**resources):
    """Starts a cluster that contacts nothing else. Ray reads these settings as it is imported."""
    with tempfile.TemporaryDirectory() as folder:
        # Without this file Ray asks the clouds' metadata services where it is.
        Path(folder, "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
        os.environ.update(
            HOME=folder,
            RAY_USAGE_STATS_ENABLED="0",
            RAY_ENABLE_UV_RUN_RUNTIME_ENV="0",
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # Keeps it on the loopback.
        )
        import ray

        with ray.init("local", include_dashboard=False, _temp_dir=folder, **resources):
            yield ray


@contextmanager
def named_cluster():
    import ray

    with ray.init(os.environ["RAY_ADDRESS"]):
        yield ray


def share_out(cores_by_node):
    """How many workers, and the cores of each. A worker must fit on one node, even the smallest."""
    cores_each = max(min(cores for cores in cores_by_node if cores) // 2, 1)
    return sum(cores // cores_each for cores in cores_by_node), cores_each


def classify(ray, dataset, workers, cores_each, classifier=Classifier):
    # Ray only counts cores and does not fence them off, so ingot is told how many are its own.
    model = ingot.load(DIGITS, threads=cores_each)
    return dataset.map_batches(
        classifier,
        fn_constructor_args=(model,),
        batch_size=256,
        compute=ray.data.ActorPoolStrategy(size=workers),
        num_cpus=cores_each,
    )


def sample_images(ray, count):
    """Image number `id` shows the digit `id % 10`."""
    ids, images = np.arange(count), np.load(DIGITS / "images.npy")
    rows = [{"id": id, "image": images[id % 10]} for id in ids]
    return ray.data.from_items(rows, override_num_blocks=16)


if __name__ == "__main__":
    with named_cluster() if os.environ.get("RAY_ADDRESS") else local_cluster() as ray:
        cores = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
        rows = classify(ray, sample_images(ray, 10_000), *share_out(cores)).take_all()
    right = sum(row["digit"] == row["id"] % 10 for row in rows)
    print(f"{right:,} of {len(rows):,} images are classified correctly")
