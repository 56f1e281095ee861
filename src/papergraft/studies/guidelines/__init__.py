"""Showing part of a long policy, after arXiv 2503.03669. See docs/studies/guidelines.md."""
