"""BERTopic on vectors that we supply, with a reducer and a clusterer that suit small pools."""

import math
import re
import sys
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

_UNUSED = {"hdbscan", "torch", "transformers", "sentence_transformers", "umap"}
# Words that every abstract here has, and that so name no topic.
_FILLER = """
    abstract achieves across address agent agentic agents approach approaches based benchmark
    benchmarks com demonstrate enables existing experiments framework github https improve
    improves introduce language large llm llms method methods model models new novel paper
    performance present propose proposed results show shows significantly state study task tasks
    url use used uses using work real world state art emph textbf high
"""


class _Absent:
    """A plain pip install brings torch and umap. Unused here, they take minutes to import."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> None:
        if name.partition(".")[0] in _UNUSED:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)


def cluster(
    texts: Sequence[str], vectors: Sequence[Sequence[float]]
) -> list[tuple[str, list[int]]]:
    """Each topic's label, and the positions of its texts. Call it only in a stage's sandbox."""
    if not texts:
        return []
    if not any(isinstance(finder, _Absent) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Absent())
    from bertopic import BERTopic
    from bertopic.cluster import BaseCluster
    from bertopic.dimensionality import BaseDimensionalityReduction
    from bertopic.vectorizers import ClassTfidfTransformer
    from sklearn.cluster import AgglomerativeClustering
    from sklearn.decomposition import PCA
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, CountVectorizer

    words = CountVectorizer(
        stop_words=sorted(ENGLISH_STOP_WORDS.union(_FILLER.split())),
        token_pattern=r"\b[a-z]{3,}\b",
        ngram_range=(1, 2),
    )
    # BERTopic deletes punctuation, which would turn "long-horizon" into one word.
    texts = [re.sub(r"[^A-Za-z0-9]+", " ", unicodedata.normalize("NFKC", text)) for text in texts]
    if not any(map(words.build_analyzer(), texts)):
        return [("unlabelled", list(range(len(texts))))]

    # HDBSCAN, the default, calls every paper of a small pool an outlier.
    embeddings = np.array(vectors)
    distinct = len(np.unique(embeddings, axis=0))
    count = min(12, round(math.sqrt(0.7 * distinct)))
    model = BERTopic(
        umap_model=PCA(min(10, distinct - 1), svd_solver="full")
        if count > 1
        else BaseDimensionalityReduction(),
        hdbscan_model=AgglomerativeClustering(count) if count > 1 else BaseCluster(),
        vectorizer_model=words,
        ctfidf_model=ClassTfidfTransformer(reduce_frequent_words=True),
        top_n_words=40,
    )
    labels, _ = model.fit_transform(texts, embeddings, y=None if count > 1 else [0] * len(texts))
    topics = []
    for label in sorted(set(labels)):
        members = [n for n, other in enumerate(labels) if other == label]
        terms = [term for term, _ in model.get_topic(label) if term]
        topics.append(
            (_label(terms, [set(words.build_analyzer()(texts[n])) for n in members]), members)
        )
    return topics


def _label(terms: list[str], papers: list[set[str]]) -> str:
    """Up to three terms with no word in common. Phrases say more than words, so they go first."""
    # A term that few of the papers use is often just the name of one's system.
    shared = [t for t in terms if sum(t in paper for paper in papers) >= max(2, len(papers) / 4)]
    phrases = [term for term in shared or terms if len(set(term.split())) > 1]
    chosen: list[str] = []
    for term in [*phrases, *(term for term in shared or terms if " " not in term)]:
        taken = {word[:5] for other in chosen for word in other.split()}
        if len(chosen) < 2 + (" " in term) and taken.isdisjoint(w[:5] for w in term.split()):
            chosen.append(term)
    return ", ".join(chosen) or "unlabelled"
