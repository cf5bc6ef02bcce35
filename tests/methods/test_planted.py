"""The default search, on data that one operation alone can tell apart. The answer changes with the data."""

import numpy as np
import pytest
from samples import QUIET

from lnas import Architecture

AXES = {"one": -1, "two": -2}
CUSTOM = ",".join(f"{name}:{{_target_:mirrors.Mirror,_partial_:true,axis:{axis}}}" for name, axis in AXES.items())


def write_symmetric(path, axis, count=800):
    """Class 1 is its own mirror image. In class 0 the two ends differ, too far apart for a convolution to see."""
    rng, labels = np.random.default_rng(0), np.arange(count) % 2
    first, second = rng.integers(0, 256, (2, count, 4, 8), np.uint8)
    second[labels == 1] = first[labels == 1]
    second[..., -4:] = first[..., -4:]
    images = np.concatenate([first, second[..., ::-1]], -1).swapaxes(-1, axis)
    np.savez(path, train_images=images, train_labels=labels)
    return path


@pytest.mark.parametrize(("needed", "useless"), [("one", "two"), ("two", "one")])
def test_the_default_search_finds_the_operation_that_the_data_needs(cli, tmp_path, needed, useless):
    path = write_symmetric(tmp_path / "symmetric.npz", AXES[needed])
    space = f"space.blocks=1 space.cells=3 space.custom={{{CUSTOM}}}"
    space += " space.operations=[none,max_pool_3x3,skip_connect,sep_conv_3x3]"
    result = cli(QUIET, space, f"data=npz data.path={path} data.shift=0 retrain.epochs=0 search.steps=200").result
    normal = {edge.operation for edge in Architecture.parse(result["architecture"]).edges if edge.group == "normal"}
    assert needed in normal
    assert useless not in normal
