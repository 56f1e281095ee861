"""Proceeding or holding, after SteerBench-Work (arXiv 2608.12654). See docs/studies/steering.md."""
