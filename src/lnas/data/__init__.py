"""Data sets, their splits and batched augmentation."""
