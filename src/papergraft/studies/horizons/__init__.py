"""How long a model lasts, after arXiv 2509.09677. See docs/studies/horizons.md."""
