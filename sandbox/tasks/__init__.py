"""A project's tasks: reading them, grouping them and dividing them among the splits."""
