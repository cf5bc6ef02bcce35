"""A user's own package. From examples/: python -m lnas.run --config-dir conf experiment=own_operation"""
