"""Architectures, the Shapley estimator, distance and selection. No torch is imported here."""
