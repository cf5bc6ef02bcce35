"""Lightning modules, evaluators and checkpoints."""
