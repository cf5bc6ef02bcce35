"""Measurements of speed and search quality."""
