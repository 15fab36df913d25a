import pytest
import torch
from torch.nn.functional import conv2d, interpolate, one_hot
from torch_geometric.data import Batch

from generator.bank import FeatureBank
from generator.discriminators import Discriminators, MapDiscriminator, PatchDiscriminator
from generator.generator import Generator
from generator.layout import layout, paste
from generator.losses import discriminator_losses, generator_losses
from generator.settings import PAPER_GAN, GanSettings
from generator.triple_conv import GraphTripleConv
from graphs import Vocabulary
from graphs.core.padding import Padding
from graphs.core.segments import pointers


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def batch_of(*sizes, **fields):
    sizes = torch.tensor(sizes)
    return Batch(batch=torch.repeat_interleave(sizes), ptr=pointers(sizes), most_nodes=int(sizes.max()), **fields)


def test_triple_conv_equals_a_loop_over_triples():
    layer = GraphTripleConv(3, 2, 4, 5).eval()
    x, edge_attr, edge_index = torch.randn(4, 3), torch.randn(3, 2), torch.tensor([[0, 0, 2], [1, 2, 1]])

    nodes, edges = layer(x, edge_index, edge_attr)

    inbox = [[] for _ in x]
    for row, (subject, target) in enumerate(edge_index.T.tolist()):
        to_subject, edge, to_object = layer.triple_mlp(torch.cat([x[subject], edge_attr[row], x[target]])[None])[
            0
        ].chunk(3)
        inbox[subject].append(to_subject)
        inbox[target].append(to_object)
        torch.testing.assert_close(edges[row], edge)
    means = torch.stack([torch.stack(messages).mean(0) if messages else torch.zeros(4) for messages in inbox])
    torch.testing.assert_close(nodes, layer.node_mlp(means))


def test_a_patch_lands_in_its_box_and_nowhere_else():
    patch = torch.tensor([[[[1.0, 2], [3, 4]]]])

    drawn = layout(patch, torch.tensor([[0.5, 0, 1, 0.5]]), Padding(batch_of(1)), side=4)

    assert drawn[0, 0].tolist() == [[0, 0, 1, 2], [0, 0, 3, 4], [0, 0, 0, 0], [0, 0, 0, 0]]


def test_layout_equals_resizing_each_patch_and_adding():
    patches, corners = torch.randn(3, 2, 3, 3), [(0, 0, 8, 8), (1, 2, 7, 6), (3, 0, 8, 5)]

    drawn = layout(patches, torch.tensor(corners) / 8, Padding(batch_of(2, 0, 1)), side=8)

    expected = torch.zeros(3, 2, 8, 8)
    for patch, image, (left, top, right, bottom) in zip(patches, [0, 0, 2], corners, strict=True):
        resized = interpolate(patch[None], (bottom - top, right - left), mode="bilinear")
        expected[image, :, top:bottom, left:right] += resized[0]
    torch.testing.assert_close(drawn, expected)


def test_a_box_inside_one_cell_gives_its_share_and_one_without_area_nothing():
    boxes = torch.tensor([[0.0, 0, 0.25, 0.25], [0.7, 0.1, 0.7, 0.9]])

    drawn = layout(torch.ones(2, 1, 3, 3), boxes, Padding(batch_of(2)), side=2)

    torch.testing.assert_close(drawn[0, 0], torch.tensor([[0.25, 0], [0, 0]]))


def test_pasting_puts_small_objects_on_top():
    patches, boxes = torch.tensor([0.0, 1]).view(2, 1, 1, 1), torch.tensor([[0, 0, 1, 0.5], [0, 0, 0.125, 0.125]])

    drawn = paste(patches + 5, boxes, Padding(batch_of(2)), side=8)[0, 0]

    assert drawn[0, 0] == pytest.approx(5 + (1 / 2) / (1 / 2 + 1 / 33))  # weights are 1 / (cells + 1)
    assert drawn[3, 7] == pytest.approx(5)
    assert drawn[7, 7] == 0


def test_the_bank_is_bounded_and_an_empty_class_borrows_from_its_neighbour():
    labels, vectors = torch.tensor([0] * 50 + [1]), torch.tensor([[1.0, 0], [0, 1], [0.1, 0.9]])
    bank = FeatureBank(labels, vectors, size=4, patch_shape=(1, 1, 1))
    bank.store(torch.arange(len(bank.nodes)), bank.nodes.view(-1, 1, 1, 1))

    drawn = bank(torch.tensor([0] * 200 + [1, 2])).flatten().long()

    assert len(bank.patches) == 5
    assert labels[drawn].tolist() == [0] * 200 + [1, 1]
    assert len(drawn[:200].unique()) == 4


def test_a_class_bias_equals_convolving_one_hot_planes():
    judge = PatchDiscriminator(4, 3, size=7, width=8).eval()
    patches, rows, labels = torch.randn(2, 4, 7, 7), torch.tensor([0, 1, 0]), torch.tensor([2, 0, 1])

    planes = one_hot(labels, 3).float()[:, :, None, None].expand(-1, -1, 7, 7)
    plain = judge.rest(conv2d(torch.cat([patches[rows], planes], 1), judge.first.weight, judge.first.bias))

    torch.testing.assert_close(judge(patches, labels, rows), plain.flatten())


@pytest.mark.parametrize("side", [1, 2, 3, 4, 7, 8, 20, 37, 64])
def test_discriminators_give_one_logit_at_any_size(side):
    assert MapDiscriminator(3, side=side, width=4, pooling=1 + side % 2)(torch.randn(2, 3, side, side)).shape == (2,)
    judge = PatchDiscriminator(3, 2, size=min(side, 9), width=4)
    assert judge(torch.randn(2, 3, min(side, 9), min(side, 9)), torch.tensor([0, 1])).shape == (2,)


def test_the_paper_discriminators_have_the_sizes_of_table_5_and_unit_spectral_norm():
    vocabulary = Vocabulary(tuple(map(str, range(150))), tuple(map(str, range(50))))
    judges = Discriminators(PAPER_GAN, vocabulary, channels=512, side=37)

    def weights(module):
        return [layer.weight for layer in module.modules() if isinstance(layer, torch.nn.Conv2d)]

    assert [w.shape[:3] for w in weights(judges.edge)] == [(256, 563, 3), (128, 256, 3), (64, 128, 1), (1, 64, 3)]
    assert [w.shape[:3] for w in weights(judges.whole)] == [(256, 512, 3), (256, 256, 3), (128, 256, 3), (1, 128, 3)]
    for weight in weights(judges.node)[2:]:
        assert torch.linalg.matrix_norm(weight.detach().flatten(1), 2) == pytest.approx(1, abs=0.05)


def test_the_map_follows_labels_and_predicates_of_its_own_image_alone():
    generator = Generator(GanSettings(paste=False), Vocabulary(("a", "b"), ("on", "by")), channels=5, side=9).eval()
    patches, boxes = torch.randn(3, 5, 2, 2), torch.tensor([[0, 0, 0.6, 0.6], [0.3, 0.3, 1, 1], [0, 0, 1, 1]])

    def maps(labels, predicate):
        relation = {"edge_index": torch.tensor([[0], [1]]), "edge_type": torch.tensor([predicate])}
        return generator(batch_of(2, 1, y=torch.tensor(labels), map_boxes=boxes, **relation), patches)

    first = maps([0, 0, 0], 0)
    assert first.shape == (2, 5, 9, 9)
    assert first.min() < 0 < first.max()
    for changed in (maps([1, 0, 0], 0), maps([0, 0, 0], 1)):
        assert not torch.equal(changed[0], first[0])
        assert torch.equal(changed[1], first[1])


def test_adversarial_losses_worked_by_hand():
    real, fake = {"node": torch.tensor([0.8]).logit()}, {"node": torch.tensor([0.25, 0.5]).logit()}

    assert generator_losses(fake)["generator_node"].exp() == pytest.approx(1 / (0.25 * 0.5) ** 0.5)
    assert discriminator_losses(real, fake)["discriminator_node"].exp() == pytest.approx(1 / 0.8 / (0.75 * 0.5) ** 0.5)
    assert generator_losses({"edge": torch.zeros(0)})["generator_edge"] == 0
