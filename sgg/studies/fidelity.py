"""Real and generated features of held-out graphs (Knyazev et al., 2021, Table 3 and appendix B.7)."""

from dataclasses import dataclass
from functools import cached_property, partial
from statistics import fmean
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Batch

from generator.box_predictor import train_box_predictor
from generator.fidelity import box_scores, manifold_scores
from generator.gan import Gan
from generator.scene import scene_of
from graphs.core.boxes import union
from graphs.core.graph_set import GraphSet
from graphs.core.pooling import roi_align
from graphs.errors import InputError
from graphs.images.reading import require_images, with_image_sizes
from graphs.support.console import progress
from sgg.evaluation.leaks import unseen
from sgg.features.photos import photos_of
from sgg.runs.run import Run
from sgg.runs.tensors import read_tensors, rebuilt

KINDS = ("node", "edge", "global")
SOURCES = ("real", "fake", "pasted")
MOST_IMAGES, MOST_SAMPLES, FEW_SAMPLES = 10_000, 5_000, 20


@dataclass(frozen=True)
class Fidelity:
    """Half of the held-out images give the reference; the other half, and its zero-shot part, are compared with that.

    A feature is the mean of a map over an object's box, over the box around a related pair, or over the whole image.
    """

    run: Run
    gan: Gan
    reference: GraphSet
    compared: dict[str, GraphSet]  # under "test" and "zero_shot"
    seed: int

    @classmethod
    def of(cls, run: Run, dataset: GraphSet, *, split: str = "test", seed: int = 0) -> "Fidelity":
        if not run.settings.uses_gan:
            raise InputError(f"{run.folder.path} has no generator; train with --augment gan or graphn")
        gan = _stored_gan(run)
        graphs = known_part(
            unseen(require_images(dataset.require_split(split), "to compare with"), [run.fingerprints]), run
        )
        if len(graphs) < 2:
            raise InputError(
                f"{dataset.source}: the {split} split needs at least 2 images with objects that the run knows"
            )
        order = torch.randperm(len(graphs), generator=torch.Generator().manual_seed(seed))[:MOST_IMAGES]
        reference, test = (with_image_sizes(graphs.select(half)) for half in order.tensor_split(2))
        compared = {"test": test, "zero_shot": zero_shot_part(test, run, split)}
        return cls(run, gan.to(run.predictor.encoder.device).eval(), reference, compared, seed)

    def scores(self) -> dict[str, Any]:
        """For each kind, the measures of each source and subset; and `samples`, the size to which its sets are cut."""
        scores: dict[str, Any] = {"samples": {}}
        for kind in KINDS:
            sets = {name: features[kind] for name, features in self.features.items()}
            # The measures depend on the sets' sizes. A set too small to say much does not shrink the others.
            sizes = [len(rows) for rows in sets.values()]
            size = min(MOST_SAMPLES, min((size for size in sizes if size >= FEW_SAMPLES), default=max(sizes)))
            reference, *others = (rows[self._shuffled(len(rows))[:size]] for rows in sets.values())
            scores[kind] = {
                name: manifold_scores(reference, rows) for name, rows in zip([*sets][1:], others, strict=True)
            }
            scores["samples"][kind] = size
        return scores

    @cached_property
    def features(self) -> dict[str, dict[str, Tensor]]:
        """Of each kind: for "reference", then for "real_test", "real_zero_shot", "fake_test" and so on."""
        sets = {"reference": (self.reference, "real", False)} | {
            f"{source}_{subset}": (graphs, source, subset == "zero_shot")
            for source in SOURCES
            for subset, graphs in self.compared.items()
        }
        with torch.random.fork_rng(devices=[device] if (device := self.gan.mean.device).type == "cuda" else []):
            torch.manual_seed(self.seed)
            return {name: self._pooled(*entry) for name, entry in progress(sets.items(), "Pooling features")}

    @torch.no_grad()
    def maps(self, graphs: GraphSet, scene: Batch, source: str) -> Tensor:
        """[G, C, H, W] for graphs that have objects, and their `scene`."""
        if source == "real":
            return self.run.predictor.source(photos_of(graphs)).maps
        return self.gan.restored(self.gan.pasted(scene)) if source == "pasted" else self.gan(scene)

    def _pooled(self, graphs: GraphSet, source: str, only_related: bool) -> dict[str, Tensor]:
        parts = {kind: [torch.zeros(0, len(self.gan.mean))] for kind in KINDS}
        for part in graphs.chunks(16):
            scene, extent = self.scene(part), self._extent(part).to(self.gan.mean.device)
            maps = self.maps(part, scene, source)
            subject, target = scene.edge_index
            nodes = scene.edge_index.unique() if only_related else slice(None)
            regions = {
                "node": (scene.map_boxes[nodes], scene.batch[nodes]),
                "edge": (union(scene.map_boxes[subject], scene.map_boxes[target]), scene.batch[subject]),
                "global": (torch.nn.functional.pad(extent, (2, 0)), scene.batch.unique()),
            }
            for kind, (boxes, image) in regions.items():
                parts[kind].append(roi_align(maps, boxes, image, 1).flatten(1).cpu())
        return {kind: torch.cat(rows) for kind, rows in parts.items()}

    def scene(self, graphs: GraphSet) -> Batch:
        return scene_of(graphs, extent=self._extent(graphs)).to(self.gan.mean.device)

    def _extent(self, graphs: GraphSet) -> Tensor:
        return self.run.predictor.encoder.extent(graphs.image_size)

    def _shuffled(self, count: int) -> Tensor:
        return torch.randperm(count, generator=torch.Generator().manual_seed(self.seed))


def _stored_gan(run: Run) -> Gan:
    tensors, vectors = read_tensors(run.folder.gan)[0], run.knowledge.vectors
    labels = torch.arange(len(tensors.get("bank.nodes", ()))) % len(vectors)  # any that give the bank its stored size
    build = partial(Gan, run.settings.gan, run.vocabulary, labels, vectors, map_shape=run.description.map_shape)
    return rebuilt(build, tensors, run.folder.gan)


def capped_mean(scores: dict[str, Any]) -> float | None:
    """Density counts up to 1, as more only shows that the fakes crowd together."""
    return None if None in scores.values() else fmean(min(one, 1) for one in scores.values())


def box_fidelity(run: Run, dataset: GraphSet, *, split: str, seed: int) -> dict[str, Any]:
    """Table 9, for a box predictor trained on the dataset's training split as the run's would be."""
    training, test = (with_image_sizes(known_part(dataset.require_split(name), run)) for name in ("train", split))
    predictor = train_box_predictor(training, steps=run.settings.gan.box_steps, seed=run.settings.seed)
    novel = zero_shot_part(test, run, split)
    subsets = {"test": test, "zero_shot": novel.with_objects(novel.degree > 0)}
    return {name: box_scores(predictor, training, graphs, seed=seed) for name, graphs in subsets.items()}


def known_part(graphs: GraphSet, run: Run) -> GraphSet:
    """In the run's vocabulary, without the objects and relations that it has no name for, and without empty graphs."""
    graphs = graphs.require_labels().without_false_relations().in_vocabulary(run.vocabulary)
    graphs = graphs.with_objects(graphs.y < len(run.vocabulary.objects))
    graphs = graphs.with_relations((graphs.edge_type < len(run.vocabulary.predicates)).nonzero()[:, 0])
    return graphs.select(graphs.node_ptr.diff().nonzero()[:, 0])


def zero_shot_part(graphs: GraphSet, run: Run, split: str) -> GraphSet:
    """The graphs that have relations whose triplet training lacks, with those relations and all their objects."""
    graphs = graphs.with_relations((run.counts(split).of_relations(graphs) == 0).nonzero()[:, 0])
    return graphs.select(graphs.edge_ptr.diff().nonzero()[:, 0])
