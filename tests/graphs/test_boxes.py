import pytest
import torch
from torchvision.ops import box_iou

from graphs.core import boxes

FIRST, SECOND = torch.tensor([[0.0, 0, 4, 2]]), torch.tensor([[2.0, 1, 6, 5]])


def test_a_pair_worked_by_hand():
    assert boxes.centres(SECOND).tolist() == [[4, 3]]
    assert boxes.sides(FIRST).tolist() == [[4, 2]]
    assert boxes.union(FIRST, SECOND).tolist() == [[0, 0, 6, 5]]
    assert boxes.overlap(FIRST, SECOND).item() == 2
    assert boxes.iou(FIRST, SECOND).item() == pytest.approx(2 / 22)


def test_iou_equals_torchvisions():
    corners = torch.rand(2, 200, 2, 2, generator=torch.Generator().manual_seed(0)).sort(dim=2).values
    first, second = corners.flatten(2)

    torch.testing.assert_close(boxes.iou(first, second), box_iou(first, second).diagonal())


def test_boxes_without_area():
    flat = torch.tensor([[3.0, 3, 3, 3], [5, 5, 1, 1]])

    assert boxes.area(flat).tolist() == boxes.iou(flat, flat).tolist() == [0, 0]


def test_unit_boxes_are_clipped_and_never_inside_out():
    unit = boxes.to_unit(torch.tensor([[-5.0, 5, 30, 10], [10, 5, 5, 0]]), torch.tensor([[20, 10]] * 2))

    assert unit.tolist() == [[0, 0.5, 1, 1], [0.5, 0.5, 0.5, 0.5]]


def test_a_few_inverted_boxes_pass_but_many_do_not():
    inverted = torch.tensor([[50.0, 50, 10, 10]])

    assert boxes.misread_boxes(torch.cat([FIRST.repeat(9, 1), inverted])) is None
    assert boxes.misread_boxes(torch.cat([FIRST, inverted]))[0] == 1
    assert boxes.misread_boxes(torch.zeros(0, 4)) is boxes.misread_boxes(torch.zeros(2, 4)) is None
