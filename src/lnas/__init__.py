"""Neural architecture search: Shapley-NAS and Divs-PNAS."""
