from dataclasses import replace

import pytest
import torch
from prdc import compute_prdc

from generator.box_predictor import box_loss, train_box_predictor
from generator.fidelity import box_scores, frechet_distance, manifold_scores
from graphs import from_records
from perturb.oracle_boxes import OracleBoxes


def scenes(count, seed):
    """A small box lies above or below a table, wherever that is; a lamp is narrower than a cup."""
    generator, lines = torch.Generator().manual_seed(seed), []
    for number in range(count):
        x, y, kind = (int(torch.randint(20, 50, (), generator=generator)) for _ in range(3))
        label, width, (predicate, top) = (
            *[("cup", 30), ("lamp", 15)][kind % 2],
            [("on", y - 20), ("under", y + 20)][kind // 2 % 2],
        )
        objects = [
            {"label": label, "box": [x, top, x + width, top + 20]},
            {"label": "table", "box": [x, y, x + 40, y + 20]},
        ]
        relations = [{"subject": 0, "predicate": predicate, "object": 1}]
        lines.append({"id": number, "width": 100, "height": 100, "objects": objects, "relations": relations})
    return from_records(lines)


@pytest.fixture(scope="module")
def predictor():
    return train_box_predictor(scenes(200, 0), steps=200)


@pytest.mark.parametrize(("seed", "shift"), [(0, 0), (1, 0.5), (2, 3)])
def test_manifold_scores_equal_the_prdc_package(seed, shift):
    generator = torch.Generator().manual_seed(seed)
    real, fake = torch.randn(90, 8, generator=generator), 0.8 * torch.randn(70, 8, generator=generator) + shift

    assert manifold_scores(real, fake) == pytest.approx(compute_prdc(real.numpy(), fake.numpy(), 5))


def test_too_few_samples_give_no_score():
    assert set(manifold_scores(torch.randn(9, 2), torch.randn(5, 2)).values()) == {None}


def test_frechet_distance_worked_by_hand():
    rows = torch.tensor([[1.0, 0], [-1, 0], [0, 1], [0, -1]])  # a variance of 2/3 on each axis

    assert frechet_distance(rows, 3 * rows + torch.tensor([3, 4])) == pytest.approx(25 + 2 * (3 - 1) ** 2 * 2 / 3)


@pytest.mark.parametrize(("error", "slope"), [(0.01, 0), (0.2, 1), (0.9, 0.5)])
def test_the_box_loss_has_a_gradient_everywhere_above_its_lower_margin(error, slope):
    predicted = torch.tensor([[error, 0, 0, 0]], requires_grad=True)

    box_loss(predicted, torch.zeros(1, 4)).backward()

    assert predicted.grad[0, 0] == slope


def test_the_box_predictor_learns_from_relations_and_labels(predictor):
    scores = {name: row["iou"] for name, row in box_scores(predictor, scenes(200, 0), scenes(50, 1)).items()}

    assert scores["predicted"] > 80 > scores["wrong_label"] > scores["same_class"]


def test_only_perturbed_objects_move_and_never_see_their_former_box(predictor):
    graphs = scenes(3, 2)
    perturbed = replace(graphs, original=torch.tensor([1, -1, -1, -1, -1, 0]))

    moved = predictor.moved(perturbed)

    assert (moved.boxes != graphs.boxes).any(dim=1).tolist() == [True, False, False, False, False, True]
    assert torch.equal(predictor.moved(replace(perturbed, boxes=moved.boxes)).boxes, moved.boxes)


def test_oracle_boxes_come_from_a_test_relation_with_the_triplet():
    test = scenes(1, 3)
    other = replace(test, image_size=test.image_size * 2, boxes=test.boxes * 0 + 5)
    changed = replace(other, original=torch.tensor([1, -1]))

    torch.testing.assert_close(OracleBoxes(test)(changed, torch.Generator()).boxes, 2 * test.boxes)
    assert torch.equal(OracleBoxes(test)(other, torch.Generator()).boxes, other.boxes)
