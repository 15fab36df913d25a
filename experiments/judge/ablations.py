"""What each part of the judge adds, on validation claims. It goes on after an interruption.

python experiments/judge/ablations.py DATA OUT [--only NAME]... [--seeds N]

DATA is as in the starter's card. Each variant is one network, where the judge has three, on the starter's beliefs.
"""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated

import torch
import typer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from torch import Tensor

import plausibility
import sgg
from graphs import from_records, load_dataset
from graphs.images.reading import with_image_sizes
from graphs.support.console import print_table
from perturb import make_perturbation
from sgg.evaluation.claims import Verdicts
from sgg.judge.claims import reading_of
from sgg.judge.evidence import Evidence
from sgg.judge.judge import Judge
from sgg.training.judging import derived
from sgg.training.judging.fitting import logits_of
from sgg.training.judging.lessons import Kind, Lessons, Material, claim_lessons, scenes_of
from sgg.training.judging.train import starting_judge, teach

DATASETS = ("judged", "vcoco", "round-1.jsonl", "round-2.jsonl", "photos", "gqa-graphs")
SCORED = {"judged": (0,), "vcoco": (1,), "rounds": (2, 3)}  # rows of DATASETS
STEPS = 1500
PLAUSIBLE_SHARE = 0.3  # BERT's filter drops this share of the random actions, the most plausible ones


class Study:
    def __init__(self, data: Path) -> None:
        self.run = sgg.load("starter", device="cpu")
        datasets = [with_image_sizes(load_dataset(data / name).in_split("train", "val")) for name in DATASETS]
        datasets = [
            graphs.with_columns(objects={"dataset": torch.full_like(graphs.y, number)})
            for number, graphs in enumerate(datasets)
        ]
        is_familiar = []  # the starter has trained on `photos`, and on the graphs without one
        for graphs in datasets:
            rows = zip(graphs.split, graphs.image_path, strict=True)
            is_familiar.append(
                torch.tensor([split == "train" and (not path or "photos" in Path(path).parts) for split, path in rows])
            )
        self.material = Material.of(datasets, is_familiar, torch.Generator().manual_seed(0))
        self.start = starting_judge(self.material, self.run.predictor, None)
        self.scenes = list(scenes_of(self.material.graphs, self.run.predictor, self.start.shape))
        self.dataset_of_object = self.material.graphs.object_columns.tensors["dataset"]
        self.all = self.with_rules(*derived.RULES)
        self.validation = self.judged_validation(self.all)

    def with_rules(self, *rules: Callable) -> Lessons[Evidence]:
        return claim_lessons(self.material, self.scenes, self.start.lexicon, torch.Generator().manual_seed(0), rules)

    def without_rules(self, *left_out: Callable) -> Lessons[Evidence]:
        return self.with_rules(*(rule for rule in derived.RULES if rule not in left_out))

    def with_rows(self, **changes: object) -> Lessons[Evidence]:
        return replace(self.all, rows=self.all.rows._replace(**changes))  # type: ignore[arg-type]

    def without_training_on(self, lessons: Lessons[Evidence], *datasets: int) -> Lessons[Evidence]:
        is_theirs = torch.isin(self.dataset_of_object[lessons.rows.ends[:, 0]], torch.tensor(datasets))
        return lessons.where(lessons.is_validation | ~is_theirs)

    def with_perturbed_graphs(self) -> Lessons[Evidence]:
        """The annotated claims once more, as unseen compositions: Neigh swaps a fifth of the objects' names."""
        graphs = self.material.graphs
        vectors = self.run.vectors_of(graphs.vocabulary.objects)
        swapped = make_perturbation("neigh", graphs, vectors=vectors).apply(graphs).y
        copies = self.with_rows(objects=self.all.rows.objects._replace(vectors=vectors[swapped].half()))
        is_changed = (swapped != graphs.y)[copies.rows.ends].any(dim=1)
        copies = copies.where(is_changed & (copies.kind == Kind.ANNOTATED))
        hidden = copies.rows.without_beliefs(torch.ones(len(copies), dtype=torch.bool)).compact()
        return Lessons.joined([self.all, replace(copies, rows=hidden)])

    def with_bert_s_filter(self) -> Lessons[Evidence]:
        """Of the false claims with a random action, those that BERT finds most plausible are dropped."""
        names = self.material.graphs.vocabulary.predicates
        spelling = {reading_of(name).meaning: name for name in names if reading_of(name)[1:] == (False, False)}

        def implausible_actions(facts: derived.Facts) -> derived.Derived:
            for claims, is_true in derived.other_actions(facts):
                predicates = [spelling.get(claims.meanings[kind], "with") for kind in claims.meaning_rows.tolist()]
                scores = self.bert_scores(claims.ends.T, predicates)
                yield claims.select(scores < scores.quantile(1 - PLAUSIBLE_SHARE)), is_true

        return self.with_rules(
            *(implausible_actions if rule is derived.other_actions else rule for rule in derived.RULES)
        )

    def with_bert_as_input(self, logits: Tensor) -> Tensor:
        """A logistic regression on the judge's logit and BERT's score, cross-validated on the validation claims."""
        lexicon = self.start.lexicon
        names = list(lexicon.examples)
        rows = lexicon.rows([reading_of(name).meaning for name in names]).tolist()
        spelling = {tuple(row): name for row, name in zip(rows, names, strict=True) if not any(reading_of(name)[1:])}
        predicates = [spelling.get(tuple(row), "with") for row in self.validation.rows.predicate.tolist()]
        inputs = torch.stack([logits, self.bert_scores(self.validation.rows.ends, predicates)], dim=1)
        return torch.tensor(
            cross_val_predict(LogisticRegression(), inputs, self.validation.truth, method="decision_function")
        )

    def bert_scores(self, ends: Tensor, predicates: list[str]) -> Tensor:
        """[K] BERT's score of one end of each claim, given the rest of its triplet."""
        graphs = self.material.graphs
        labels = [[graphs.vocabulary.objects[label] for label in pair] for pair in graphs.y[ends].tolist()]
        triplets = [
            (subject, predicate, target) for (subject, target), predicate in zip(labels, predicates, strict=True)
        ]
        distinct = list(dict.fromkeys(triplets))
        records = [
            {
                "id": str(number),
                "objects": [{"label": name, "box": [0, 0, 9, 9]} for name in (subject, target)],
                "relations": [{"subject": 0, "predicate": predicate, "object": 1}],
            }
            for number, (subject, predicate, target) in enumerate(distinct)
        ]
        scored = plausibility.score_graphs(from_records(records), self.bert).graphs
        score_of = {distinct[int(graph.image_id)]: graph.score for graph in scored}
        return torch.tensor([score_of[triplet] for triplet in triplets])

    @cached_property
    def bert(self) -> plausibility.LanguageModel:
        return plausibility.LanguageModel()

    @staticmethod
    def judged_validation(lessons: Lessons[Evidence]) -> Lessons[Evidence]:
        return lessons.where(lessons.is_validation & (lessons.kind == Kind.JUDGED))

    def logits(self, lessons: Lessons[Evidence], seed: int) -> Tensor:
        """Of the validation claims, from one network that has learned these lessons."""
        torch.manual_seed(seed)
        judge = Judge(self.start.shape.model_copy(update={"members": 1})).eval()
        judge.claims.members[0].predicates.action_vectors = self.start.claims.members[0].predicates.action_vectors
        teach(judge.claims, lessons, None, STEPS)
        return logits_of(judge.claims.logits, self.judged_validation(lessons))

    def aucs(self, logits: Tensor) -> list[float | None]:
        verdicts = Verdicts(logits.sigmoid(), self.validation.truth.bool())
        dataset = self.dataset_of_object[self.validation.rows.ends[:, 0]]
        return [verdicts[torch.isin(dataset, torch.tensor(rows))].auc() for rows in SCORED.values()]


def without_pixels(study: Study) -> Lessons[Evidence]:
    objects = study.all.rows.objects
    return study.with_rows(objects=objects._replace(tokens=torch.zeros_like(objects.tokens)))


def without_rivals(study: Study) -> Lessons[Evidence]:
    rows = study.all.rows
    return study.with_rows(
        rival_counts=0 * rows.rival_counts, rivals=rows.rivals[:0], rival_beliefs=rows.rival_beliefs[:0]
    )


VARIANTS: dict[str, Callable[[Study], Lessons[Evidence]]] = {
    "all": lambda study: study.all,
    "no pixels": without_pixels,
    "no beliefs": lambda study: study.with_rows(
        beliefs=0 * study.all.rows.beliefs, rival_beliefs=0 * study.all.rows.rival_beliefs
    ),
    "no rivals": without_rivals,
    "no second round": lambda study: study.without_training_on(study.all, 3),
    "no rounds": lambda study: study.without_training_on(study.all, 2, 3),
    "no rounds, nothing derived": lambda study: study.without_training_on(study.with_rules(), 2, 3),
    "nothing derived": lambda study: study.with_rules(),
    "no implications, converses or opposites": lambda study: study.without_rules(
        derived.implied, derived.converses, derived.opposites
    ),
    "no moved claims": lambda study: study.without_rules(derived.moved),
    "no random actions": lambda study: study.without_rules(derived.other_actions),
    "no rules on boxes": lambda study: study.without_rules(derived.from_boxes),
    "with perturbed graphs": Study.with_perturbed_graphs,
    "with BERT as a filter": Study.with_bert_s_filter,
    "with BERT as an input": lambda study: study.all,
}


def main(data: Path, out: Path, only: Annotated[list[str] | None, typer.Option()] = None, seeds: int = 1) -> None:
    out.mkdir(parents=True, exist_ok=True)
    study = Study(data)
    rows = []
    for name in only or VARIANTS:
        files = [out / f"{name} {seed}.json" for seed in range(seeds)]
        missing = [seed for seed, file in enumerate(files) if not file.is_file()]
        lessons = VARIANTS[name](study) if missing else study.all
        for seed in missing:
            logits = study.logits(lessons, seed)
            if name == "with BERT as an input":
                logits = study.with_bert_as_input(logits)
            files[seed].write_text(json.dumps(study.aucs(logits)), encoding="utf-8")
        by_seed = [json.loads(file.read_bytes()) for file in files]
        rows.append([name, *(", ".join(f"{auc:.1f}" for auc in aucs) for aucs in zip(*by_seed, strict=True))])
    print_table(["AUC of each seed", *SCORED], rows)


if __name__ == "__main__":
    typer.run(main)
