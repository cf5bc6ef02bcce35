"""A run as a folder and as processes: its stored settings, what is built from them, its lock and its ranks."""
