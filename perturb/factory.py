"""A perturbation from its name."""

from torch import Tensor

from graphs.core.graph_set import GraphSet
from graphs.core.triplets import TripletCounts
from graphs.errors import InputError
from perturb.base import Perturbation
from perturb.graphn import GraphN
from perturb.methods import TITLES, Method
from perturb.neigh import Neigh
from perturb.oracle import OracleZS
from perturb.rand import Rand


def make_perturbation(
    method: Method,
    dataset: GraphSet,
    *,
    vectors: Tensor | None,
    fraction: float = 0.2,
    top_k: int | None = None,
    alpha: float = 2,
    seed: int = 0,
) -> Perturbation:
    """The transform `method`, for graphs that are numbered as in `dataset`.

    Args:
        dataset: Has splits. GraphN counts its training split alone; Oracle-ZS also reads its test split.
        vectors: [C, D] for the vocabulary's first C classes, zero where a name has none. Only those classes are
            drawn. Rand and Oracle-ZS do without.
        top_k: Defaults to the paper's: 10 for Neigh, 5 for GraphN.
    """
    if method not in TITLES:
        raise InputError(f"no perturbation is called {method!r}; there are: {', '.join(TITLES)}")
    num_classes = len(dataset.vocabulary.objects if vectors is None else vectors)
    if num_classes > len(dataset.vocabulary.objects):
        raise InputError(f"{num_classes} word vectors for {len(dataset.vocabulary.objects)} classes")
    if method == "rand":
        return Rand(dataset.vocabulary, num_classes=num_classes, fraction=fraction, seed=seed)
    if method == "oracle":
        return OracleZS(dataset, num_classes=num_classes, fraction=fraction, seed=seed)
    if vectors is None:
        raise InputError(f"{TITLES[method]} needs word vectors")
    reach = {} if top_k is None else {"top_k": top_k}
    if method == "neigh":
        return Neigh(dataset.vocabulary, vectors, fraction=fraction, seed=seed, **reach)
    counts = TripletCounts.of(dataset.require_split("train"))
    return GraphN(counts, vectors, fraction=fraction, alpha=alpha, seed=seed, **reach)
