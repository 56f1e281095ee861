"""Prefect and Dask. Nothing in the layers below imports either."""
