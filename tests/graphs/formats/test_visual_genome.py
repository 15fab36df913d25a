import tracemalloc

import pytest

from graphs.core.records import to_records
from graphs.datasets.loading import read_dataset
from graphs.errors import InputError

CAT = {"object_id": 51, "x": 5, "y": 8, "w": 40, "h": 30, "names": ["cat", "kitten"], "attributes": ["grey"]}
MAT = {"object_id": 52, "x": 0, "y": 30, "w": 90, "h": 40, "name": "mat ", "synsets": []}
OBJECTS = [
    {"label": "cat", "box": [5, 8, 45, 38], "attributes": ["grey"], "other_names": ["kitten"]},
    {"label": "mat", "box": [0, 30, 90, 70]},
]


def test_scene_graphs_with_their_traps(dataset, capsys):
    rows = [
        {"relationship_id": 3, "subject_id": subject, "object_id": target, "predicate": predicate}
        for subject, target, predicate in [
            (51, 52, "ON"),
            (51, 52, "on"),
            (51, 99, "on"),
            (51, 52, " "),
            (50, 51, "on"),
        ]
    ]
    folder = dataset(
        {
            "scene_graphs.json": [
                {"image_id": 9, "objects": [CAT | {"object_id": 50, "names": []}, CAT, MAT], "relationships": rows}
            ],
            "image_data.json": [{"image_id": 8, "width": 1, "height": 1}, {"image_id": 9, "width": 100, "height": 80}],
        }
    )

    [record] = to_records(read_dataset(folder))

    assert (record["id"], record["width"], record["height"], record["objects"]) == ("9", 100, 80, OBJECTS)
    assert record["relations"] == [{"subject": 0, "predicate": "on", "object": 1}] * 2
    assert "split" not in record
    notes = capsys.readouterr().err
    for cause in ("1 objects without a name", "2 relations that point at a missing", "1 relations without a predicate"):
        assert cause in notes


def test_relationships_alone_merge_their_objects_by_id(dataset):
    rows = [{"subject": CAT, "object": MAT, "predicate": "on"}, {"subject": MAT, "object": CAT, "predicate": "under"}]

    graphs = read_dataset(dataset({"relationships.json": [{"image_id": 9, "relationships": rows}]}))

    assert next(to_records(graphs))["objects"] == OBJECTS
    assert graphs[0].triplets() == [("cat", "on", "mat"), ("mat", "under", "cat")]


@pytest.mark.parametrize(("ours", "theirs"), [("9", 9), (9, "9")])
def test_an_id_finds_its_size_as_text_or_as_a_number(dataset, ours, theirs):
    scene, size = {"image_id": ours, "relationships": []}, {"image_id": theirs, "width": 100, "height": 80}

    graphs = read_dataset(dataset({"scene_graphs.json": [scene], "image_data.json": [size]}))

    assert graphs.image_size.tolist() == [[100, 80]]


@pytest.mark.parametrize(
    ("item", "sizes", "cause"),
    [
        (CAT | {"names": "cat"}, [], "entry 1: names is 'cat'; it must be a list"),
        (CAT, {"9": {"width": 100, "height": 80}}, r"image_data\.json: .* one JSON list"),
    ],
)
def test_another_layout_is_refused_rather_than_misread(dataset, item, sizes, cause):
    scene = {"image_id": 9, "objects": [item], "relationships": []}

    with pytest.raises(InputError, match=cause):
        read_dataset(dataset({"scene_graphs.json": [scene], "image_data.json": sizes}))


def test_the_file_is_never_held_whole(dataset):
    scenes = [{"image_id": row, "objects": [MAT], "relationships": [], "url": "x" * 20_000} for row in range(400)]
    folder = dataset({"scene_graphs.json": scenes})

    tracemalloc.start()
    graphs = read_dataset(folder)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert len(graphs) == 400
    assert peak < (folder / "scene_graphs.json").stat().st_size / 4


def test_the_real_excerpt(real_data):
    graphs = read_dataset(real_data / "real-formats" / "visual-genome")

    assert (len(graphs), len(graphs.edge_type)) == (49, 1606)
    sized = graphs.select(range(20))  # the excerpt of image_data.json is shorter
    assert (sized.boxes[:, 2:] <= sized.image_size[sized.node_graph]).all()
