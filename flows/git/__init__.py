"""The user's repository, its remote, and pull requests."""
