"""Embeds text with the sentence encoder mounted at /model."""

from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType

from papergraft.sandbox.guests import Ask


class Guest:
    def __init__(self, ask: Ask) -> None:
        """It asks nothing of the host. The name only labels the files that are mounted."""
        name = "papergraft/encoder"
        TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), dim=384)
        self._model = TextEmbedding(name, "/tmp", threads=1, specific_model_path="/model")

    def embed(self, text: str) -> list[float]:
        """One at a time: padding in a batch would make a vector depend on its neighbours."""
        return [round(float(x), 5) for x in next(iter(self._model.embed([text])))]
