"""Readers for public data sets. They run outside the sandbox, which sees only one task's label."""
