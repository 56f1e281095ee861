"""Pretrained models from Hugging Face, fetched once into its own cache."""

import logging
from pathlib import Path

from huggingface_hub import hf_hub_download, try_to_load_from_cache

from papergraft.errors import SetupError

log = logging.getLogger(__name__)


def fetch(repo: str, names: list[str], size: str) -> dict[str, Path]:
    """The named files of a model repository. Cached files need no network."""
    cached = {name: try_to_load_from_cache(repo, name) for name in names}
    if all(isinstance(path, str) for path in cached.values()):
        return {name: Path(str(path)) for name, path in cached.items()}
    log.info("Downloading %s (%s) from Hugging Face", repo, size)
    try:
        return {name: Path(hf_hub_download(repo, name)) for name in names}
    except Exception as error:
        raise SetupError(
            f"Could not download {repo}: {error}\n"
            "Check that huggingface.co is reachable, then run the same command again."
        ) from error
