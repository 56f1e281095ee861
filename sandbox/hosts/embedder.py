"""Sentence embeddings, computed in sandboxes and cached in the ledger."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from papergraft.errors import SetupError
from papergraft.harness.bundle import digest
from papergraft.helpers.downloads import fetch
from papergraft.helpers.workers import CORES, work_through
from papergraft.ledger import Ledger
from papergraft.sandbox.isolation.process import GuestFault, Sandbox
from papergraft.sandbox.isolation.spec import SandboxSpec

MODEL = "Xenova/all-MiniLM-L6-v2"
FILES = [
    "config.json",
    "onnx/model.onnx",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
]
MAX_CHARS = 1200  # The encoder was trained on 256 tokens.
SECONDS = 120


def encoder_files() -> dict[str, Path]:
    """Raises SetupError if they are not here and cannot be downloaded."""
    return fetch(MODEL, FILES, "90 MB")


def has_encoder() -> bool:
    try:
        encoder_files()
    except SetupError:
        return False
    return True


def embed(texts: Sequence[str], ledger: Ledger) -> list[list[float]]:
    """A unit vector for each text."""
    texts = [text[:MAX_CHARS].encode(errors="replace").decode() for text in texts]
    keys = {text: digest([MODEL, text]) for text in texts}
    if missing := [text for text, key in keys.items() if ledger.cached(key) is None]:
        mounts = {f"/model/{name}": path for name, path in encoder_files().items()}
        spec = SandboxSpec("embedder", memory_mb=4096, reviewed=True, mounts=mounts)

        def store(box: Sandbox, text: str) -> None:
            ledger.add_cached(keys[text], box.call("embed", text, SECONDS))

        count = min(CORES, 4, 1 + len(missing) // 50)
        try:
            work_through("Embedding", missing, partial(Sandbox, spec), store, count)
        except GuestFault as fault:
            raise SetupError(f"The sentence encoder failed: {fault}") from None
    return [ledger.cached(keys[text]) for text in texts]
