"""Figures, the HTML report and model export."""
