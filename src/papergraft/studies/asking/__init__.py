"""Knowing when to ask, after CLEAT (arXiv 2610.12655). See docs/studies/asking.md."""
