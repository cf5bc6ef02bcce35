"""The Hydra configuration, shipped as `lnas.conf`."""
