"""How well probabilities tell true claims from false ones."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from graphs.core.graph_set import GraphSet
from graphs.core.triplets import TripletCounts
from graphs.errors import InputError
from graphs.support.console import note, progress
from perturb.corruptions import Corruption
from sgg.prediction.predictor import Predictor
from sgg.prediction.ranking import PROBABILITY
from sgg.prediction.stream import stream

BINS = 10


@dataclass(frozen=True)
class Verdicts:
    """E claims. One that the judge refused has the probability NaN."""

    probability: Tensor  # [E]
    is_true: Tensor  # [E]

    def __getitem__(self, rows: Tensor) -> "Verdicts":
        return Verdicts(self.probability[rows], self.is_true[rows])

    def measures(self) -> dict[str, Any]:
        """In percent. A refused claim is wrong in the accuracy, ranks as 0.5 in the AUC, and has no calibration."""
        claims = len(self.is_true)
        is_refused = self.probability.isnan()
        is_right = ((self.probability >= 0.5) == self.is_true) & ~is_refused
        return {
            "claims": claims,
            "refused": int(is_refused.sum()),
            "AUC": self.auc(),
            "accuracy": 100 * int(is_right.sum()) / claims if claims else None,
            "calibration_error": self.calibration_error(),
        }

    def auc(self) -> float | None:
        """How often a true claim has a higher probability than a false one. A tie counts half."""
        probability = self.probability.nan_to_num(0.5)
        of_true = probability[self.is_true]
        of_false = probability[~self.is_true].sort().values
        if not (len(of_true) and len(of_false)):
            return None
        lower = torch.searchsorted(of_false, of_true)
        not_higher = torch.searchsorted(of_false, of_true, right=True)
        return 100 * int((lower + not_higher).sum()) / (2 * len(of_true) * len(of_false))

    def reliability(self) -> tuple[Tensor, Tensor, Tensor]:
        """For each bin of probabilities that holds claims: their number, mean probability, and share of true ones."""
        answered = self[~self.probability.isnan()]
        probability = answered.probability.double()
        bins = (BINS * probability).long().clamp(max=BINS - 1)
        counts = torch.bincount(bins, minlength=BINS)
        said = torch.bincount(bins, probability, minlength=BINS) / counts
        true = torch.bincount(bins, answered.is_true.double(), minlength=BINS) / counts
        return counts[counts > 0], said[counts > 0], true[counts > 0]

    def calibration_error(self) -> float | None:
        """The mean distance between a bin's probability and its share of true claims, weighted by its claims."""
        counts, said, true = self.reliability()
        return 100 * float((counts * (said - true).abs()).sum() / counts.sum()) if len(counts) else None


def judge_claims(predictor: Predictor, truth: GraphSet, *, batch_size: int, corruption: Corruption | None) -> Verdicts:
    """Have the predictor's judge give each relation of `truth` a probability."""
    if not len(truth.edge_type):
        raise InputError(f"{truth.source}: this split has no relations to judge")
    if truth.holds.all():
        note(f'{truth.source}: no relation of this split has "holds": false, so there is no AUC')
    batches = stream(predictor, truth, task="predcls", batch_size=batch_size, corruption=corruption, probabilities=True)
    probabilities = []
    for prediction in progress(batches, "Judging claims", total=-(-len(truth) // batch_size)):
        probabilities.append(prediction.judged_claims().relation_columns.tensors[PROBABILITY])
    return Verdicts(torch.cat(probabilities), truth.holds)


def claim_scores(truth: GraphSet, verdicts: Verdicts, counts: TripletCounts) -> dict[str, Any]:
    """The keys of `evaluate --task claims --json`. Zero-shot claims are those whose triplet `counts` lacks."""
    predicates, uses = truth.edge_type.unique(return_counts=True)
    commonest_first = predicates[uses.argsort(descending=True, stable=True)].tolist()
    return {
        "all": verdicts.measures(),
        "zero_shot": verdicts[counts.of_relations(truth) == 0].measures(),
        "by_predicate": {
            truth.vocabulary.predicates[predicate]: verdicts[truth.edge_type == predicate].measures()
            for predicate in commonest_first
        },
    }
