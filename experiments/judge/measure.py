"""The judge's figures in docs/results.md, with 95% intervals by a bootstrap over photos.

python -m experiments.judge.measure RUN DATA [--split val] [--only claims] [--only shuffled] [--only questions]

DATA is as in the starter's card, and also holds `vsr` and `robot`. `vsr` has only a test split.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import torch
import typer
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from torch import Tensor

import sgg
from experiments.shuffle_images import shuffled
from graphs import GraphSet, InputError, Vocabulary, load_dataset
from graphs.images.reading import with_image_sizes
from graphs.support.console import print_table, progress
from graphs.text.wordings import meaning_of
from sgg.evaluation.claims import Verdicts, judge_claims
from sgg.evaluation.leaks import unseen
from sgg.judge.claims import reading_of

LABELS = Path(__file__).with_name("labels")
DRAWS = 500
NO_ACTIONS = {meaning_of(name) for name in ("wearing", "of", "part of")}

Row = list[Any]


def row(name: str, verdicts: Verdicts, photo: Tensor) -> Row:
    """The measures of claims that are about these photos [E], each with its interval."""
    groups = [(photo == number).nonzero()[:, 0] for number in photo.unique()]
    generator = torch.Generator().manual_seed(0)
    draws = torch.randint(len(groups), (DRAWS, len(groups)), generator=generator).tolist()
    samples = [verdicts[torch.cat([groups[number] for number in draw])].measures() for draw in draws]
    measures = verdicts.measures()
    cells = []
    for key in ("AUC", "accuracy", "calibration_error"):
        values = torch.tensor([sample[key] for sample in samples if sample[key] is not None] or [torch.nan])
        low, high = values.quantile(torch.tensor([0.025, 0.975])).tolist()
        cells.append(None if measures[key] is None else f"{measures[key]:.1f} [{low:.1f}, {high:.1f}]")
    return [name, measures["claims"], measures["refused"], *cells]


def judged_by(run: sgg.Run, graphs: GraphSet) -> Verdicts:
    return judge_claims(run.predictor, graphs, batch_size=8, corruption=None)


def held_out(run: sgg.Run, folder: Path, split: str) -> GraphSet:
    return with_image_sizes(unseen(load_dataset(folder).require_split(split), [run.fingerprints]))


def by_predicate(graphs: GraphSet, test: Callable[[str], bool]) -> Tensor:
    return torch.tensor([test(name) for name in graphs.vocabulary.predicates])[graphs.edge_type]


def is_action(predicate: str) -> bool:
    meaning = reading_of(predicate).meaning
    return bool(meaning.action) and meaning not in NO_ACTIONS


def from_names_alone(training: GraphSet, graphs: GraphSet) -> Verdicts:
    """A table of names: a logistic regression on the predicate, alone and with each name and both."""

    def features(graphs: GraphSet) -> Iterator[dict[str, str]]:
        names = graphs.vocabulary
        for first, middle, last in graphs.triplets.tolist():
            subject, predicate, target = names.objects[first], names.predicates[middle], names.objects[last]
            parts = [(predicate,), (subject, predicate), (predicate, target), (subject, predicate, target)]
            yield {str(number): " | ".join(part) for number, part in enumerate(parts)}

    table = make_pipeline(DictVectorizer(), LogisticRegression(max_iter=500)).fit(features(training), training.holds)
    return Verdicts(torch.tensor(table.predict_proba(features(graphs))[:, 1]), graphs.holds)


def sideways(robot: GraphSet) -> GraphSet:
    """The left and right relations whose boxes are apart sideways, each followed by its opposite, as a false one."""
    first, second = robot.boxes[robot.edge_index]
    is_apart = (first[:, 2] < second[:, 0]) | (second[:, 2] < first[:, 0])
    is_left = by_predicate(robot, lambda name: name == "to the left of")
    is_right = by_predicate(robot, lambda name: name == "to the right of")
    rows = (is_apart & (is_left | is_right)).nonzero()[:, 0].repeat_interleave(2)
    holds = torch.arange(len(rows)) % 2 == 0
    vocabulary = Vocabulary(robot.vocabulary.objects, ("to the left of", "to the right of"))
    return replace(
        robot.with_relations(rows), vocabulary=vocabulary, edge_type=(is_right[rows] == holds).long(), holds=holds
    )


def claim_rows(run: sgg.Run, data: Path, split: str) -> Iterator[Row]:
    for name in ("judged", "vcoco"):
        graphs = held_out(run, data / name, split)
        verdicts = judged_by(run, graphs)
        yield row(name, verdicts, graphs.edge_graph)
        if name == "judged":
            is_unseen = run.counts(split).of_relations(graphs) == 0
            for part, mask in (("unseen triplets", is_unseen), ("actions", by_predicate(graphs, is_action))):
                yield row(f"  {part}", verdicts[mask], graphs.edge_graph[mask])
        training = load_dataset(data / name).in_split("train")
        yield row("  from names alone", from_names_alone(training, graphs), graphs.edge_graph)

    robot = sideways(held_out(run, data / "robot", split))
    yield row("robot, left and right", judged_by(run, robot), robot.edge_graph)
    first, second = robot.boxes[robot.edge_index]
    is_so_in_picture = (first[:, 0] > second[:, 0]) == robot.edge_type.bool()
    yield row("  by the boxes alone", Verdicts(is_so_in_picture.float(), robot.holds), robot.edge_graph)
    if split == "test":
        vsr = held_out(run, data / "vsr", split)
        yield row("vsr", judged_by(run, vsr), vsr.edge_graph)


def shuffled_rows(run: sgg.Run, data: Path, split: str) -> Iterator[Row]:
    for name in ("judged", "vcoco"):
        graphs = shuffled(held_out(run, data / name, split), torch.Generator().manual_seed(0))
        yield row(f"{name}, with other photos", judged_by(run, graphs), graphs.edge_graph)


def question_rows(run: sgg.Run, data: Path, split: str) -> Iterator[Row]:
    questions = [json.loads(line) for line in (LABELS / f"questions-{split}.jsonl").read_bytes().splitlines()]
    probabilities = []
    for question in progress(questions, "Asking"):
        try:
            probabilities.append(run.ask(data / question["image"], question["question"]).probability)
        except InputError:
            probabilities.append(torch.nan)
    kinds = [question["kind"] for question in questions]
    verdicts = Verdicts(torch.tensor(probabilities), torch.tensor([kind == "true" for kind in kinds]))
    images = [question["image"] for question in questions]
    photo = torch.tensor([images.index(image) for image in images])
    yield row("questions", verdicts, photo)
    for wanted in ("true", "false", "absent"):
        mask = torch.tensor([kind == wanted for kind in kinds])
        yield row(f"  {wanted}", verdicts[mask], photo[mask])


def own_rows(run: sgg.Run, data: Path, split: str) -> Iterator[Row]:
    """The starter's own relations in test photos, with the probabilities that they had when they were judged."""
    lines = [json.loads(line) for line in (LABELS / "own-claims-test.jsonl").read_bytes().splitlines()]
    claims = [(number, line, claim) for number, line in enumerate(lines) for claim in line["relations"]]
    claims = [entry for entry in claims if "origin" not in entry[2]]
    photo = torch.tensor([number for number, _, _ in claims])
    probability = torch.tensor([claim.get("probability", torch.nan) for _, _, claim in claims])
    holds = torch.tensor([claim.get("holds", True) for _, _, claim in claims])
    yield row("the starter's own relations", Verdicts(probability, holds), photo)

    probability = torch.tensor([claim.get("triplet_probability", torch.nan) for _, _, claim in claims])
    ends = [(line["objects"][claim["subject"]], line["objects"][claim["object"]]) for _, line, claim in claims]
    has_right_names = torch.tensor(["not" not in subject and "not" not in target for subject, target in ends])
    yield row("  with both names", Verdicts(probability, holds & has_right_names), photo)


PARTS = {"claims": claim_rows, "shuffled": shuffled_rows, "questions": question_rows, "own": own_rows}


def main(run: str, data: Path, split: str = "test", only: Annotated[list[str] | None, typer.Option()] = None) -> None:
    loaded = sgg.load(run)
    parts: Sequence[str] = only or [name for name in PARTS if name != "own" or split == "test"]
    rows = chain.from_iterable(PARTS[name](loaded, data, split) for name in parts)
    print_table([split, "claims", "refused", "AUC", "accuracy", "calibration error"], list(rows))


if __name__ == "__main__":
    typer.run(main)
