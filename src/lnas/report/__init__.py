"""A result as text, figures and HTML, made from a run's files."""
