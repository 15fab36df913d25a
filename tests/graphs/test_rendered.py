from collections import Counter
from random import Random

import pytest
from PIL import Image, ImageDraw

from graphs import InputError, load_dataset
from graphs.images.reading import with_image_sizes
from graphs.rendered import HELD_OUT, render_dataset
from graphs.rendered.sketch import Thing
from graphs.rendered.things import PAINTERS, sketch_of


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return load_dataset(render_dataset(tmp_path_factory.mktemp("rendered"), images=200))


def triplets_of(graphs):
    return Counter(triplet for graph in graphs for triplet in graph.triplets())


def test_every_split_has_images_that_hold_their_boxes(dataset):
    sizes = with_image_sizes(dataset).image_size[dataset.node_graph]

    assert Counter(dataset.split) == {"train": 140, "val": 20, "test": 40}
    assert set(dataset.node_ptr.diff().tolist()) == {5, 6, 7, 8}
    assert (dataset.boxes >= 0).all()
    assert (dataset.boxes[:, 2:] <= sizes).all()


@pytest.mark.parametrize("split", ["val", "test"])
def test_held_out_compositions_occur_in_their_split_alone(dataset, split):
    own, others = dataset.in_split(split), dataset.in_split(*{"train", "val", "test"} - {split})

    assert set(HELD_OUT[split]) <= set(triplets_of(own))
    assert not set(HELD_OUT[split]) & set(triplets_of(others))


def test_training_has_every_name_and_a_long_tail(dataset):
    train = dataset.in_split("train")
    counts = sorted(triplets_of(train).values())

    assert train.used_vocabulary() == dataset.vocabulary
    assert set(dataset.vocabulary.objects) == set(PAINTERS)
    assert counts[-1] > 20 * counts[len(counts) // 2]


def test_relations_agree_with_the_boxes(dataset):
    def middle(box):
        return (box[1] + box[3]) / 2

    def gap(first, second):
        return max(first[0], second[0]) - min(first[2], second[2])

    holds = {
        "on": lambda subject, target: gap(subject, target) < 0 and subject[1] < middle(target),
        "riding": lambda subject, target: gap(subject, target) < 0 and middle(subject) < middle(target),
        "under": lambda subject, target: gap(subject, target) < 0 and middle(subject) > middle(target),
        "in": lambda subject, target: gap(subject, target) < 0 and target[1] < subject[3] < target[3],
        "above": lambda subject, target: gap(subject, target) < 0 and subject[3] < target[1],
        "behind": lambda subject, target: gap(subject, target) < 0 and subject[3] < target[3],
        "wearing": lambda subject, target: target[1] < subject[1] < target[3],
        "holding": lambda subject, target: gap(subject, target) <= 0,
        "next to": lambda subject, target: 0 <= gap(subject, target) <= 27,
        "looking at": lambda subject, target: gap(subject, target) >= 0,
        "facing away from": lambda subject, target: gap(subject, target) >= 0,
    }
    for graph in dataset:
        for (_, predicate, _), boxes in zip(graph.triplets(), graph.boxes[graph.edge_index.t()].tolist(), strict=True):
            assert holds[predicate](*boxes), (graph.image_id, predicate)


@pytest.mark.parametrize("label", PAINTERS)
def test_a_box_fits_what_is_painted(label):
    thing = Thing(label, sketch_of(label, Random(0)), scale=1.2, facing=-1, x=150, y=250)
    image = Image.new("RGBA", (300, 300))

    thing.paint(ImageDraw.Draw(image), zoom=1)

    assert image.getbbox() == pytest.approx(thing.box, abs=3)


def test_one_seed_gives_one_dataset(tmp_path):
    def contents(name, seed):
        render_dataset(tmp_path / name, images=3, seed=seed)
        return [path.read_bytes() for path in sorted((tmp_path / name).rglob("*.*"))]

    first = contents("a", seed=1)

    assert contents("b", seed=2) != first
    assert contents("b", seed=1) == first


def test_another_dataset_is_not_replaced(tmp_path):
    (tmp_path / "graphs.jsonl").write_text('{"id": "mine"}\n', encoding="utf-8")

    with pytest.raises(InputError, match="another dataset"):
        render_dataset(tmp_path, images=3)

    assert load_dataset(tmp_path).image_id == ["mine"]
