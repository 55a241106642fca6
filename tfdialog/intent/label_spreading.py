"""Label spreading (Zhou et al. 2004): unlabelled texts take the labels of the texts around them."""

import numpy as np
from scipy import sparse
from sklearn.neighbors import kneighbors_graph

_NEIGHBOURS = 10
_FROM_NEIGHBOURS = 0.8
_ROUNDS = 20
_LABEL_WEIGHT = 3.0
_LEFT_OUT = 0.1


def spread_labels(
    labelled: np.ndarray, truth: np.ndarray, unlabelled: np.ndarray, guesses: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The unlabelled rows that are worth learning from, and the class number that each one gets.

    Each round is `F = 0.8 * S F + 0.2 * Y`, where S is the normalised graph of nearest neighbours and Y holds
    the labels and the classifier's guesses. The tenth whose classes stay least clear is left out.

    Args:
        labelled: Unit vectors [N, D].
        truth: Their class numbers [N].
        unlabelled: Unit vectors [M, D].
        guesses: A classifier's probabilities for those, [M, K].
    """
    vectors = np.concatenate([labelled, unlabelled])
    graph = sparse.csr_array(kneighbors_graph(vectors, min(_NEIGHBOURS, len(vectors) - 1), metric="cosine"))
    graph = graph + graph.T
    scale = sparse.diags_array(1 / np.sqrt(graph.sum(1)))
    graph = (scale @ graph @ scale).astype(np.float32)
    start = np.concatenate([_LABEL_WEIGHT * np.eye(guesses.shape[1], dtype=np.float32)[truth], guesses])
    spread = start
    for _ in range(_ROUNDS):
        spread = _FROM_NEIGHBOURS * (graph @ spread) + (1 - _FROM_NEIGHBOURS) * start
    spread = spread[len(labelled) :]
    clarity = spread.max(1) / spread.sum(1)
    rows = np.flatnonzero(clarity >= np.quantile(clarity, _LEFT_OUT))
    return rows, spread[rows].argmax(1)
