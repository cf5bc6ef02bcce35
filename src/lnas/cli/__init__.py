"""The command line: composing settings with Hydra, starting ranks, and reporting to the terminal."""
