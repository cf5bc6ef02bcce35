early_stopping:
  _target_: pytorch_lightning.callbacks.EarlyStopping
  monitor: valid_loss
  patience: 10
