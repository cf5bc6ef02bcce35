"""The search methods, and the steps around a search that all of them share."""
