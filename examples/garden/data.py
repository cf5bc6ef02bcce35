import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader, TensorDataset


class Stripes(pl.LightningDataModule):
    """Noisy horizontal or vertical stripes. Items are (image from 0 to 1, class number)."""

    def __init__(self, batch_size: int = 32) -> None:
        super().__init__()
        self.batch_size = batch_size

    def loader(self, count: int, seed: int, shuffle: bool = False) -> DataLoader:
        labels, rows = torch.arange(count) % 2, (torch.arange(12) % 2).expand(12, 12)
        noise = torch.rand(count, 1, 12, 12, generator=torch.Generator().manual_seed(seed))
        images = 0.7 * noise + 0.3 * torch.stack([rows, rows.T])[labels, None]
        return DataLoader(TensorDataset(images, labels), self.batch_size, shuffle)

    def train_dataloader(self) -> DataLoader:
        return self.loader(256, seed=0, shuffle=True)

    def val_dataloader(self) -> DataLoader:
        return self.loader(64, seed=1)

    def test_dataloader(self) -> DataLoader:
        return self.loader(64, seed=2)
