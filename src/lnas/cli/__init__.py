"""The command line: Hydra composes the settings, and `lnas.api` does the rest."""
