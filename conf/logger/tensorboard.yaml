_target_: pytorch_lightning.loggers.TensorBoardLogger
_partial_: true
