"""Pretrained models from Hugging Face, fetched once into its own cache."""

import logging
from pathlib import Path

from huggingface_hub import hf_hub_download, try_to_load_from_cache

from papergraft.errors import SetupError

log = logging.getLogger(__name__)

# A repository's owner can change its files, and with them every stored result.
REVISIONS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": "12fd25f77366fa6b3b4b768ec3050bf629380bac",
    "HuggingFaceTB/SmolLM2-360M-Instruct": "a10cc1512eabd3dde888204e902eca88bddb4951",
    "HuggingFaceTB/SmolLM2-1.7B-Instruct": "31b70e2e869a7173562077fd711b654946d38674",
    "ibm-granite/granite-3.3-2b-instruct": "707f574c62054322f6b5b04b6d075f0a8f05e0f0",
    "ibm-granite/granite-4.0-350m": "bd8a1497065c0d6ba1ef19af6b0d2b14bacf71c2",
    "Xenova/all-MiniLM-L6-v2": "751bff37182d3f1213fa05d7196b954e230abad9",
}


def fetch(repo: str, names: list[str], size: str) -> dict[str, Path]:
    """The named files of a model repository. Cached files need no network."""
    revision = REVISIONS[repo]
    cached = {name: try_to_load_from_cache(repo, name, revision=revision) for name in names}
    if all(isinstance(path, str) for path in cached.values()):
        return {name: Path(str(path)) for name, path in cached.items()}
    log.info("Downloading %s (%s) from Hugging Face", repo, size)
    try:
        return {name: Path(hf_hub_download(repo, name, revision=revision)) for name in names}
    except Exception as error:
        raise SetupError(
            f"Could not download {repo}: {error}\n"
            "Check that huggingface.co is reachable, then run the same command again."
        ) from error
