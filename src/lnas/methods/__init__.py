"""Search methods and studies. Each is handed its space and data."""
