"""Knowing when to stop, after HERA (arXiv 2610.06563). See docs/studies/stopping.md."""
