"""Starting a project, and checking that it is ready for a sweep."""
