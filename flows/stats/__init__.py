"""The gate's statistics, which `compare` and the studies also use."""
