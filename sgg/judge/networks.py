"""The judge's two networks. Each gives a logit, which an `Ensemble` of them turns into a probability."""

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm
from torch_geometric.nn import MessagePassing

from sgg.fast import Dropout, Linear
from sgg.judge.evidence import BELIEF_WIDTH, DETECTOR_WIDTH, RIVAL_BELIEF_WIDTH, Evidence, Objects
from sgg.layers.geometry import BOX_GEOMETRY_WIDTH, PLACEMENT_WIDTH, box_geometry, jittered, pair_placements

NAME_WIDTH = 64
TOKEN_WIDTH = 32
RIVAL_WIDTH = 48
CLAIM_WIDTH = 192

_NAME_NOISE = 0.5  # in training, on entries of about 1; it makes the judge treat similar names alike
_TOKEN_DROPOUT = 0.5
_TOKEN_SCALE = 0.3  # slows the learning of looks, by which a few thousand photos are soon known by heart
_LEAST_SPREAD = 0.01
_DROPOUT = 0.2
_LIKENESS_SCALE = 3


def _standardised(rows: Tensor) -> Tensor:
    """Each row with a mean of 0 and a spread of 1. A row of zeros stays so."""
    return layer_norm(rows.float(), rows.shape[1:])


def _zeroed(layer: Linear) -> Linear:
    """An input that training never shows, such as pixels or beliefs, then changes nothing in prediction."""
    nn.init.zeros_(layer.weight)
    return layer


def _mlp(width: int, out_width: int) -> nn.Sequential:
    return nn.Sequential(nn.GELU(), Dropout(_DROPOUT), Linear(width, width), nn.GELU(), Linear(width, out_width))


class ObjectEmbedding(nn.Module):
    """name = W · word vector, and looks = V · standardised tokens. No weight belongs to a class, so any name fits.

    Shapes:
        - output: `names [N, NAME_WIDTH]`, `looks [N, TOKEN_WIDTH]`
    """

    token_mean: Tensor
    token_spread: Tensor

    def __init__(self, vector_width: int, token_width: int) -> None:
        super().__init__()
        self.from_vector = Linear(vector_width, NAME_WIDTH)
        self.register_buffer("token_mean", torch.zeros(token_width))
        self.register_buffer("token_spread", torch.ones(token_width))
        self.token_dropout = Dropout(_TOKEN_DROPOUT)
        self.from_token = _zeroed(Linear(token_width, TOKEN_WIDTH, bias=False)) if token_width else None

    def measure_tokens(self, tokens: Tensor) -> None:
        """Take each channel's mean and spread from training objects. A few channels are a hundred times the others."""
        in_photos = tokens[tokens.any(dim=1)].float()
        if len(in_photos):
            self.token_mean = in_photos.mean(dim=0)
            self.token_spread = in_photos.std(dim=0, correction=0).clamp(min=_LEAST_SPREAD)

    def names(self, vectors: Tensor) -> Tensor:
        names = self.from_vector(_standardised(vectors))
        if not self.training:
            return names
        # This equals noise on the word vector, and draws far fewer numbers.
        return names + _NAME_NOISE * self.from_vector.weight.norm(dim=1) * torch.randn_like(names)

    def looks(self, tokens: Tensor) -> Tensor:
        if self.from_token is None:
            return torch.zeros(len(tokens), TOKEN_WIDTH)
        has_photo = tokens[:, :8].any(dim=1, keepdim=True)  # without one, all are zero
        standardised = (tokens - self.token_mean) / self.token_spread
        return _TOKEN_SCALE * has_photo * self.from_token(self.token_dropout(standardised))


class PredicateEmbedding(nn.Module):
    """q = W · the action's word vector + the action's own residual + the place's embedding.

    Shapes:
        - input: `predicate [K, 2]`, rows of the `Lexicon`
        - output: `[K, NAME_WIDTH]`
    """

    action_vectors: Tensor

    def __init__(self, vector_width: int, actions: int, places: int) -> None:
        super().__init__()
        self.register_buffer("action_vectors", torch.zeros(actions, vector_width))
        self.from_vector = Linear(vector_width, NAME_WIDTH)
        self.actions = nn.Parameter(torch.zeros(actions, NAME_WIDTH))
        self.places = nn.Parameter(0.5 * torch.randn(places, NAME_WIDTH))

    def forward(self, predicate: Tensor) -> Tensor:
        actions = self.from_vector(_standardised(self.action_vectors)) + self.actions
        return actions[predicate[:, 0]] + self.places[predicate[:, 1]]


class Rivals(MessagePassing):
    """Asks whether another object fits a claim better than its own ends do: a hat has one wearer.

        r = max over the rivals k of MLP(A · claim + B · name of k + C · edge of k + D · beliefs about k)

    Messages pass from the scene's objects to the claim. An edge says how the rival lies to both ends of the claim, and
    how much its name resembles theirs.

    Shapes:
        - input: `claims [K, CLAIM_WIDTH]`, `names [N, NAME_WIDTH]`, `boxes [N, 4]`
        - output: `[K, RIVAL_WIDTH]`, zeros for a claim without rivals
    """

    def __init__(self) -> None:
        super().__init__(aggr="max")
        self.from_claim = Linear(CLAIM_WIDTH, RIVAL_WIDTH)
        self.from_name = Linear(NAME_WIDTH, RIVAL_WIDTH, bias=False)
        self.from_edge = Linear(2 * PLACEMENT_WIDTH + 2, RIVAL_WIDTH, bias=False)
        self.from_beliefs = _zeroed(Linear(RIVAL_BELIEF_WIDTH, RIVAL_WIDTH, bias=False))
        self.mlp = nn.Sequential(nn.ReLU(), Linear(RIVAL_WIDTH, RIVAL_WIDTH), nn.ReLU())

    def forward(self, evidence: Evidence, claims: Tensor, rival_names: Tensor) -> Tensor:
        objects = evidence.objects
        rivals = evidence.rivals
        claim_of_rival = evidence.claim_of_rival
        ends = evidence.ends[claim_of_rival]  # [R, 2]
        placements = [
            pair_placements(objects.boxes, torch.stack([rivals, ends[:, 1]])),
            pair_placements(objects.boxes, torch.stack([ends[:, 0], rivals])),
        ]
        likeness = (objects.vectors[rivals, None].float() * objects.vectors[ends].float()).sum(dim=2)  # [R, 2]
        edges = self.from_edge(torch.cat([*placements, _LIKENESS_SCALE * likeness], dim=1))
        edges = edges + self.from_beliefs(evidence.rival_beliefs)
        edge_index = torch.stack([torch.arange(len(rivals)), claim_of_rival])
        return self.propagate(edge_index, x=(self.from_name(rival_names), self.from_claim(claims)), edges=edges)

    def message(self, x_j: Tensor, x_i: Tensor, edges: Tensor) -> Tensor:
        return self.mlp(x_j + x_i + edges)


class ClaimNetwork(nn.Module):
    """The logit that a relation holds between the things in two boxes.

        pair = W · [both names ; both looks ; how the boxes lie] + V · the relation model's beliefs
        claim = pair ∘ (1 + G q) + H q,   for the predicate's embedding q
        logit = MLP(claim + U · Rivals(claim))

    The product lets each predicate choose what matters: "left of" reads the boxes, and "eating" the names and looks.

    Shapes:
        - output: `[K]`
    """

    def __init__(self, vector_width: int, token_width: int, *, actions: int, places: int) -> None:
        super().__init__()
        self.objects = ObjectEmbedding(vector_width, token_width)
        self.predicates = PredicateEmbedding(vector_width, actions, places)
        self.from_pair = Linear(2 * NAME_WIDTH + 2 * TOKEN_WIDTH + PLACEMENT_WIDTH, CLAIM_WIDTH)
        self.from_beliefs = _zeroed(Linear(BELIEF_WIDTH, CLAIM_WIDTH, bias=False))
        self.from_predicate = Linear(NAME_WIDTH, 2 * CLAIM_WIDTH)
        self.rivals = Rivals()
        self.from_rivals = Linear(RIVAL_WIDTH, CLAIM_WIDTH, bias=False)
        self.mlp = _mlp(CLAIM_WIDTH, 1)

    def forward(self, evidence: Evidence) -> Tensor:
        objects = evidence.objects
        ends = objects.select(evidence.ends.flatten())  # [2 K] each subject, followed by its object
        names = self.objects.names(ends.vectors).view(-1, 2 * NAME_WIDTH)
        looks = self.objects.looks(ends.tokens).view(-1, 2 * TOKEN_WIDTH)
        boxes = jittered(ends.boxes) if self.training else ends.boxes
        features = [names, looks, pair_placements(boxes, torch.arange(len(boxes)).view(-1, 2).T)]
        pairs = self.from_pair(torch.cat(features, dim=1)) + self.from_beliefs(evidence.beliefs)

        gain, shift = self.from_predicate(self.predicates(evidence.predicate)).chunk(2, dim=1)
        claims = pairs * (1 + gain) + shift
        claims = claims + self.from_rivals(
            self.rivals(evidence, claims, self.objects.names(objects.vectors[evidence.rivals]))
        )
        return self.mlp(claims)[:, 0]


class NameNetwork(nn.Module):
    """The logit that a box shows one thing of its name.

        logit = w · the detector's logits + MLP([name ; looks ; box ; the detector's logits])

    Shapes:
        - output: `[N]`
    """

    def __init__(self, vector_width: int, token_width: int) -> None:
        super().__init__()
        self.objects = ObjectEmbedding(vector_width, token_width)
        self.from_object = Linear(NAME_WIDTH + TOKEN_WIDTH + BOX_GEOMETRY_WIDTH + DETECTOR_WIDTH, NAME_WIDTH)
        self.mlp = _mlp(NAME_WIDTH, 1)
        self.from_detector = Linear(DETECTOR_WIDTH, 1)
        with torch.no_grad():  # it starts from the logit of the name
            self.from_detector.weight.copy_(torch.tensor([[2.0, 0, 0, 0]]))

    def forward(self, objects: Objects) -> Tensor:
        features = [
            self.objects.names(objects.vectors),
            self.objects.looks(objects.tokens),
            box_geometry(objects.boxes),
            objects.detector,
        ]
        return (self.from_detector(objects.detector) + self.mlp(self.from_object(torch.cat(features, dim=1))))[:, 0]
