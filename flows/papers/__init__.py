"""Where papers come from, and reading them."""
