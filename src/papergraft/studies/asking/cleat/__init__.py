"""CLEAT (arXiv 2610.12655): training a local model's adapter in turn with the ask controller."""
