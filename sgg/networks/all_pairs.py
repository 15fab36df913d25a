"""The second stage of a prediction: a model classifies every pair of the objects."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from sgg.data.pairs import all_pairs
from sgg.data.regions import Naming, Regions
from sgg.layers.averages import averaging
from sgg.layers.naming import final_labels, label_probabilities
from sgg.networks.interface import Beliefs, Question
from sgg.networks.relation_model import RelationModel
from sgg.settings.choices import Debias


def classify_all_pairs(
    model: RelationModel,
    regions: Regions,
    question: Question,
    pool_pairs: Callable[[Regions], Regions],
    *,
    chunk_size: int,
) -> Beliefs:
    """Run the model on all ordered pairs, `chunk_size` at a time. Chunks bound the memory and change no result.

    Args:
        pool_pairs: Adds the `edge_attr` of a chunk's pairs.
    """
    pairs = all_pairs(regions.ptr)
    predicates = regions.x.new_empty(pairs.size(1), len(question.names.vocabulary.predicates))
    if not regions.num_nodes:
        scores = predicates[:, 0]
        features = predicates[:, :0]
        return Beliefs(regions.ptr, regions.unit_boxes, regions.y, scores, pairs, predicates, features, features)

    start = 0
    pair_features = []
    pairs_per_pass = max(pairs.size(1), 1) if model.pairs_interact else chunk_size
    for chunk in chunks_of_pairs(regions.with_pairs(pairs), pairs_per_pass):
        chunk = pool_pairs(chunk)
        logits = model(chunk)
        labels = final_labels(chunk, logits.objects)  # the same for every chunk
        predicate_logits = _debiased(logits.predicates, model, chunk, labels, question.debias)
        for rows in _split(predicate_logits, chunk_size):
            end = start + rows.size(0)
            predicates[start:end] = question.names.predicate_probabilities(rows - question.log_weights)
            start = end
        features = chunk.edge_attr if logits.pair_features is None else logits.pair_features
        pair_features.append(features if question.features else features.new_zeros(len(features), 0))

    return Beliefs(
        ptr=regions.ptr,
        unit_boxes=regions.unit_boxes,
        labels=labels,
        scores=label_probabilities(regions.y, logits.objects).gather(1, labels[:, None])[:, 0],
        pairs=pairs,
        predicates=predicates,
        node_features=regions.x if question.features else regions.x[:, :0],
        pair_features=torch.cat(pair_features),
    )


def chunks_of_pairs(regions: Regions, size: int) -> Iterator[Regions]:
    """Copies with all the objects, and at most `size` of the pairs each."""
    if regions.num_edges <= size:
        yield regions
    else:
        yield from map(regions.with_pairs, regions.edge_index.split(size, dim=1))


def _debiased(logits: Tensor, model: RelationModel, chunk: Regions, labels: Tensor, debias: Debias) -> Tensor:
    """Subtract the logits of a second pass, in which the model reads means in place of the scene (Tang et al., 2020).

    TDE keeps the `labels` of the first pass, and TE names the objects anew.
    """
    if debias == "none":
        return logits
    chunk.naming = Naming(chunk.naming.objectness, fixed=labels if debias == "tde" else None)
    with averaging(model, "replace"):
        return logits - model(chunk).predicates


def _split(rows: Tensor, size: int) -> tuple[Tensor, ...]:
    """Few rows are not split at all, since an export would fix the number of parts."""
    return (rows,) if len(rows) <= size else rows.split(size)
