"""Files that nobody should be advised to commit."""

from pathlib import Path

LOGS_FOLDER = "from-logs"
KEEP_OUT = (
    "It may hold a customer's details or a secret, so keep it out of git. Put your agent's own "
    "prompt or tools, from its source, in a file that git tracks, and name that in the config."
)


def is_private(root: Path, name: str) -> bool:
    """Whether git ignores a file of the project's, or it was drafted from customers' logs."""
    import git  # Stages import this file too, and their sandbox has no git.

    ignored = git.Git(root).check_ignore("--", name, with_exceptions=False)
    return bool(ignored) or LOGS_FOLDER in Path(name).parts
