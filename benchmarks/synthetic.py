"""Made-up datasets of any size."""

from collections.abc import Iterator

import numpy as np

from graphs.core.records import Record

CLASSES, PREDICATES = 150, 50
WIDTH, HEIGHT = 500, 375


def made_up_graphs(count: int, *, objects: tuple[int, int], relations: tuple[int, int]) -> Iterator[Record]:
    """Graphs with sizes drawn evenly from the ranges given, ends included, and labels that follow Zipf's law."""
    rng = np.random.default_rng(0)
    weights = 1 / np.arange(1, CLASSES + 1)
    classes, predicates = (weights[:size] / weights[:size].sum() for size in (CLASSES, PREDICATES))
    for number in range(count):
        nodes, edges = (int(rng.integers(low, high + 1)) for low, high in (objects, relations))
        corners = np.sort(rng.integers(0, (WIDTH - 9, HEIGHT - 9), (nodes, 2, 2)), axis=1).reshape(nodes, 4)
        subjects = rng.integers(nodes, size=edges)
        targets = (subjects + rng.integers(1, nodes, size=edges)) % nodes
        yield {
            "id": str(number),
            "width": WIDTH,
            "height": HEIGHT,
            "split": "train" if number % 10 < 7 else "test",
            "objects": [
                {"label": f"class{label}", "box": box}
                for label, box in zip(
                    rng.choice(CLASSES, nodes, p=classes), (corners + np.array([0, 0, 9, 9])).tolist(), strict=True
                )
            ],
            "relations": [
                {"subject": int(subject), "predicate": f"predicate{kind}", "object": int(target)}
                for subject, kind, target in zip(
                    subjects, rng.choice(PREDICATES, edges, p=predicates), targets, strict=True
                )
            ],
        }
