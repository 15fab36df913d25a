from math import exp, sqrt

import pytest
import torch
from torch_geometric.data import Batch, Data

from sgg.transforms import LEE, MapNorm, RegionFeatures, normalise

# One channel, one row, two cells: mean 3 and deviation 2, so IN gives [-1, 1] and the residual is [2, 4].
MAP = torch.tensor([[[[1.0, 5.0]]]])
LEFT_HALF, ONE_IMAGE = torch.tensor([[0, 0, 0.5, 1]]), torch.tensor([0, 1])


def test_instance_normalisation_worked_by_hand():
    assert normalise(MAP, LEFT_HALF, ONE_IMAGE, norm="in").flatten().tolist() == pytest.approx([-1, 1], abs=1e-5)


def test_nrm_equals_equations_10_to_14_worked_by_hand():
    near, far = exp(exp(-0)), exp(exp(-(0.5**2)))  # the cells' centres are 0 and 0.5 from the box's

    result = normalise(MAP, LEFT_HALF, ONE_IMAGE, norm="nrm")

    assert result.flatten().tolist() == pytest.approx([-1 + 2 * near / (near + far), 1 + 4 * far / (near + far)], 1e-4)


def test_snr_gates_the_residual_by_its_mean_over_the_image_s_own_cells():
    norm, padded = MapNorm("snr", 1), torch.cat([MAP, 99 * MAP], dim=3)
    for weight in norm.parameters():
        torch.nn.init.constant_(weight, 0.5)
    gate = 1 / (1 + exp(-(0.5 * (0.5 * 3 + 0.5) + 0.5)))  # the residual [2, 4] has a mean of 3

    for result in (norm(MAP, LEFT_HALF, ONE_IMAGE), norm(padded, LEFT_HALF, ONE_IMAGE, torch.tensor([[0.5, 1]]))):
        assert result.flatten()[:2].tolist() == pytest.approx([-1 + 2 * gate, 1 + 4 * gate], abs=1e-4)


def test_nrm_peak_gives_everything_back_at_a_centre_and_takes_the_maximum_over_objects():
    twice = normalise(MAP, LEFT_HALF.repeat(2, 1), torch.tensor([0, 2]), norm="nrm-peak")

    assert twice.flatten().tolist() == pytest.approx([1, 1 + 4 * exp(-1)], abs=1e-5)


def plain_nrm(feature_map, boxes, norm):
    _, height, width = feature_map.shape
    normal = torch.nn.functional.instance_norm(feature_map[None])[0]
    y, x = torch.meshgrid((torch.arange(height) + 0.5) / height, (torch.arange(width) + 0.5) / width, indexing="ij")
    weight = torch.zeros(height, width)
    for left, top, right, bottom in boxes:
        across, down = x - (left + right) / 2, y - (top + bottom) / 2
        if norm == "nrm":
            attention = (-(across**2) - down**2).exp().exp()
            weight += attention / attention.sum()
        elif norm == "nrm-peak":
            weight = weight.maximum((-((across * width) ** 2) - (down * height) ** 2).exp())
    return normal + weight * (feature_map - normal)


@pytest.mark.parametrize("norm", ["in", "nrm", "nrm-peak"])
def test_a_padded_batch_equals_the_plain_equations_on_each_image_s_own_cells(norm):
    torch.manual_seed(0)
    maps, boxes = torch.randn(3, 4, 6, 8) * 3 + 2, torch.rand(5, 2, 2).sort(dim=1).values.flatten(1)
    extent, ptr = torch.tensor([[1, 0.5], [1, 1], [0.25, 1]]), torch.tensor([0, 3, 3, 5])

    result = normalise(maps, boxes, ptr, norm=norm, extent=extent)

    for image, (height, width) in enumerate([(3, 8), (6, 8), (6, 2)]):
        expected = plain_nrm(maps[image, :, :height, :width], boxes[ptr[image] : ptr[image + 1]], norm)
        torch.testing.assert_close(result[image, :, :height, :width], expected, atol=1e-4, rtol=1e-4)
    unpadded = normalise(maps.contiguous(memory_format=torch.channels_last), boxes, ptr, norm=norm)
    torch.testing.assert_close(unpadded[0], plain_nrm(maps[0], boxes[:3], norm), atol=1e-4, rtol=1e-4)


def scene(**fields):
    boxes, pair = torch.tensor([[0.0, 0, 100, 50], [100, 0, 200, 100]]), torch.tensor([[0], [1]])
    return Data(boxes=boxes, image_size=torch.tensor([[200, 100]]), edge_index=pair, num_nodes=2, **fields)


def test_lee_equals_equations_15_to_19_worked_by_hand():
    lee, weights = LEE(1, 1), torch.arange(1.0, 12)
    with torch.no_grad():
        for gate, first_layer in ((lee.node_gate, weights[:4]), (lee.edge_gate, weights)):
            for weight in gate.parameters():
                weight.fill_(weight.dim() - 1)  # weights 1, biases 0
            gate.embedding[0].weight[0] = first_layer
    given = scene(x=torch.tensor([[0.0], [2.0]]), edge_attr=torch.tensor([[-1.0]]))

    gated = lee(given)

    def fused(feature, embedding):
        z = 1 / (1 + exp(-feature))
        return (1 - z) * embedding + z * feature

    # The boxes are [0, 0, .5, .5] and [.5, 0, 1, 1]; their centres differ by (-.5, -.25).
    assert gated.x.flatten().tolist() == pytest.approx([fused(0, 3.5), fused(2, 7.5)])
    pair = 3.5 + (5 * 0.5 + 7 + 8) + 9 * -0.5 + 10 * -0.25 + 11 * sqrt(0.75)
    assert gated.edge_attr.item() == pytest.approx(fused(-1, pair))
    assert given.x.tolist() == [[0], [2]]


def test_region_features_of_a_batch_are_those_of_its_graphs():
    torch.manual_seed(0)
    graphs, transform = [scene(feature_map=torch.randn(1, 3, 4, 4)) for _ in range(2)], RegionFeatures(size=2)

    together = transform(Batch.from_data_list(graphs))

    assert together.x.shape == (4, 12)
    torch.testing.assert_close(together.x[2:], transform(graphs[1]).x)
    torch.testing.assert_close(together.edge_attr[1:], transform(graphs[1]).edge_attr)
    assert "x" not in graphs[1]
