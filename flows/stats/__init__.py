"""The gate's statistics, which `compare` also uses."""
