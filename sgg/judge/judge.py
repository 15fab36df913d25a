"""A run's judge: its networks, its lexicon and its calibration."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from graphs.core.graph_set import GraphSet
from graphs.support.console import some
from sgg.judge.claims import Claims, reading_of
from sgg.judge.evidence import Evidence, Objects
from sgg.judge.lexicon import Lexicon
from sgg.judge.networks import ClaimNetwork, NameNetwork
from sgg.judge.scene import Scene

NOT_CALIBRATED = (
    "its judge has learned from hardly any false claims, so its probabilities are not calibrated; "
    'train with "holds": false relations, or --from starter'
)
_MOST_RIVALS = 2**17  # bounds the memory of one pass over claims


class JudgeShape(BaseModel, frozen=True):
    """What a stored judge holds besides its weights."""

    vector_width: PositiveInt
    token_width: NonNegativeInt  # 0 if it reads no pixels
    lexicon: Lexicon
    members: int = Field(default=3, ge=1, le=16)  # of each `Ensemble`
    is_calibrated: bool  # it, or a judge before it, has learned from enough claims that were judged false


class Calibration(nn.Module):
    """Turns a logit into slope · logit + offset. Both numbers are fitted on validation examples."""

    line: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("line", torch.tensor([1.0, 0]))

    def forward(self, logits: Tensor) -> Tensor:
        slope, offset = self.line
        return slope * logits + offset


class Ensemble(nn.Module):
    """probability = sigmoid(calibration(the mean of the members' logits))

    The members differ only in their random numbers. Where they disagree, their mean is rightly unsure.
    """

    def __init__(self, member: Callable[[], ClaimNetwork | NameNetwork], size: int) -> None:
        super().__init__()
        self.members: Any = nn.ModuleList(member() for _ in range(size))
        self.calibration = Calibration()

    def logits(self, rows: Evidence | Objects) -> Tensor:
        return torch.stack([member(rows) for member in self.members]).mean(dim=0)

    @torch.no_grad()
    def forward(self, rows: Evidence | Objects) -> Tensor:
        return self.calibration(self.logits(rows)).sigmoid()


class Judge(nn.Module):
    """Gives claims and names their probabilities. It is small, and always runs on the CPU.

    Attributes:
        claims: Takes `Evidence`, and gives [K] the probability that each claim holds.
        names: Takes `Objects`, and gives [N] the probability that each box shows one thing of its name.
    """

    def __init__(self, shape: JudgeShape) -> None:
        super().__init__()
        self.shape = shape
        self.lexicon = shape.lexicon
        widths = (shape.vector_width, shape.token_width)
        rows = {"actions": len(self.lexicon.actions), "places": len(self.lexicon.places)}
        self.claims = Ensemble(partial(ClaimNetwork, *widths, **rows), shape.members)
        self.names = Ensemble(partial(NameNetwork, *widths), shape.members)
        self.question_calibration = Calibration()

    def as_question(self, predicate: str, probabilities: Tensor) -> Tensor:
        """The probabilities of claims with this predicate, given that a person has asked about them.

        People ask what makes sense, so a question is true more often than a claim with the same evidence that a
        program has made up.
        """
        sign = -1 if reading_of(predicate).is_negated else 1  # a denial stays the complement of its plain claim
        return (sign * self.question_calibration(sign * probabilities.logit(eps=1e-6))).sigmoid()

    def claim_probabilities(self, scene: Scene, graphs: GraphSet) -> Tensor:
        """[E] that each relation of `graphs`, which have the scene's objects, holds. NaN if it cannot be understood.

        Each relation is judged alone, and `holds` is not read.
        """
        claims, is_negated = Claims.of(graphs)
        probabilities = torch.zeros(len(claims.meaning_rows))  # nothing has a relation with itself
        rows = (claims.ends[0] != claims.ends[1]).nonzero()[:, 0]
        if len(rows):
            most_claims = max(1, _MOST_RIVALS // int(graphs.node_ptr.diff().max()))
            for part in rows.split(most_claims):
                evidence = scene.evidence(claims.select(part), self.lexicon)
                probabilities[part] = self.claims(evidence)

        is_understood = torch.tensor(
            [self.lexicon.understands(meaning) for meaning in claims.meanings], dtype=torch.bool
        )
        probabilities = torch.where(is_negated, 1 - probabilities, probabilities)
        return probabilities.masked_fill(~is_understood[claims.meaning_rows], torch.nan)

    def refusal(self, predicates: list[str]) -> str | None:
        """A message about those of these predicates that it cannot understand, if there are any."""
        unknown = [name for name in predicates if not self.lexicon.understands(reading_of(name).meaning)]
        if not unknown:
            return None
        return (
            f"the judge has not learned what {some(unknown)} means, so it gives no probability for that; "
            "use a plainer word, or train it on some true and false claims with that predicate"
        )
