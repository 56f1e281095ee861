"""Isolation, the host, the episode runner and environments."""
