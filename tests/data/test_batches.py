import numpy as np
import pytest
import pytorch_lightning as pl
import torch
import torch.nn.functional as F
from torchvision.transforms.v2 import functional as reference

from lnas.core.errors import InputError
from lnas.data.augmentation import Augmentation
from lnas.data.batches import Batches
from lnas.data.digits import Digits
from lnas.data.images import ImageSplit


def numbered(count):
    """Each image's label is its position."""
    return ImageSplit.of(np.zeros((count, 4, 4, 1), np.uint8), np.arange(count), None)


def seen(split, size, world, **options):
    loaders = [Batches(split, size, rank=rank, world=world, **options) for rank in range(world)]
    steps = [[labels.tolist() for _, labels in loader] for loader in loaders]
    assert [len(loader) for loader in loaders] == [len(rank) for rank in steps]
    return steps


@pytest.mark.parametrize("world", [1, 2, 4])
@pytest.mark.parametrize(("count", "size"), [(1, 8), (17, 8), (16, 8), (7, 3)])
def test_evaluation_sees_each_item_once(count, size, world):
    steps = [step for rank in seen(numbered(count), size, world, train=False) for step in rank]
    assert all(steps)
    assert sorted(item for step in steps for item in step) == list(range(count))


@pytest.mark.parametrize("world", [2, 3, 4])
@pytest.mark.parametrize(("count", "size"), [(17, 8), (3, 8), (9, 4)])
def test_ranks_share_the_batches_of_one_process(count, size, world):
    (alone,) = seen(numbered(count), size, 1, train=True)
    for whole, *shares in zip(alone, *seen(numbered(count), size, world, train=True), strict=True):
        assert min(map(len, shares)) >= 2
        assert sorted(item for share in shares for item in share) in (sorted(whole), sorted(whole * world))


def test_a_training_batch_of_one_image_is_refused():
    with pytest.raises(InputError, match="at least 2"):
        Batches(numbered(5), 1, train=True)


def test_an_epoch_depends_on_nothing_before_it():
    train = Digits().holdout(0.5)[0].augmented(cutout=0.25, jitter=0.2)
    long, resumed = Batches(train, 64, train=True, seed=3), Batches(train, 64, train=True, seed=3)
    first = list(long)
    long.set_epoch(1)
    iterator = iter(resumed)
    resumed.sampler.set_epoch(1)
    torch.testing.assert_close(list(long), list(iterator), rtol=0, atol=0)
    assert not torch.equal(first[0][1], next(iter(long))[1])


def test_a_plain_trainer_reshuffles_each_epoch():
    orders = []

    class Model(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.linear = torch.nn.Linear(64, 10)

        def training_step(self, batch, index):
            orders.append(batch[1].tolist())
            return F.cross_entropy(self.linear(batch[0].flatten(1)), batch[1])

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    pl.Trainer(accelerator="cpu", max_epochs=2, limit_train_batches=1, limit_val_batches=0, **quiet).fit(
        Model(), datamodule=Digits()
    )
    assert len(orders) == 2 and orders[0] != orders[1]


def test_shift_and_flip_are_a_crop_from_black_padding():
    image = torch.rand(3, 16, 12)
    padded = F.pad(image, (1, 1, 2, 2))
    crops = [padded[:, top : top + 16, left : left + 12] for top in range(5) for left in range(3)]
    crops = torch.stack(crops + [crop.flip(2) for crop in crops])
    moved = Augmentation(flip=True, shift=0.125)(image.expand(400, -1, -1, -1), np.random.default_rng(0))
    matches = (moved[:, None] == crops).flatten(2).all(2)
    assert matches.any(1).all() and matches.any(0).all()


def test_a_shift_below_one_pixel_interpolates():
    images = torch.zeros(100, 1, 8, 8)
    images[..., 4, 4] = 1
    moved = Augmentation(shift=0.06)(images, np.random.default_rng(0))
    centres = (moved.sum(2)[:, 0] * torch.arange(8)).sum(1)
    assert 0.4 < (centres - 4).abs().max() <= 0.481


def test_cutout_fills_a_square_with_the_mean():
    erased = Augmentation(cutout=0.5, fill=(0.25, 0.5, 0.75))(torch.ones(200, 3, 32, 32), np.random.default_rng(0))
    areas = (erased[:, 0] != 1).sum((1, 2))
    assert areas.max() == 16 * 16 and areas.min() >= 8 * 8
    assert erased.amin((0, 2, 3)).tolist() == [0.25, 0.5, 0.75]


def test_jitter_matches_torchvision():
    image = torch.rand(1, 3, 8, 8)
    brightness, contrast, saturation = np.random.default_rng(0).uniform(0.6, 1.4, 3)
    expected = reference.adjust_contrast(reference.adjust_brightness(image, brightness), contrast)
    actual = Augmentation(jitter=0.4)(image, np.random.default_rng(0))
    torch.testing.assert_close(actual, reference.adjust_saturation(expected, saturation), atol=1e-3, rtol=0)
