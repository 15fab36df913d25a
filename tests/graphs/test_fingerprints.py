import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image
from safetensors.torch import load, load_file, save

from experiments.recognition import as_in_format_3, helmets, scaled, street_frames, without_sizes
from graphs import GraphSet, InputError, load_dataset
from graphs.datasets.fingerprints import Fingerprints, photo_search
from graphs.datasets.graph_file import read_graphs
from graphs.images.reading import read_image
from graphs.rendered import render_dataset

CUP, TABLE = ("cup", [100, 80, 140, 130]), ("table", [20, 120, 300, 230])


@pytest.fixture
def graphs_of(tmp_path):
    def read(*records):
        lines = [json.dumps({"id": str(17 + row)} | record) + "\n" for row, record in enumerate(records)]
        (tmp_path / "graphs.jsonl").write_text("".join(lines), encoding="utf-8")
        return read_graphs(tmp_path / "graphs.jsonl")

    return read


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    return load_dataset(render_dataset(tmp_path_factory.mktemp("scenes"), images=40))


def record(*objects, relation=(0, "on", 1), **keys):
    relations = [dict(zip(("subject", "predicate", "object"), relation, strict=True))] if len(objects) > 1 else []
    return {"objects": [{"label": label, "box": box} for label, box in objects], "relations": relations, **keys}


def without_photos(graphs):
    return replace(graphs, image_path=[""] * len(graphs))


@pytest.fixture
def photo():
    colours = np.random.default_rng(0).integers(60, 200, (30, 40, 3), dtype=np.uint8)
    return Image.fromarray(colours).resize((643, 481), Image.Resampling.BICUBIC)


def test_a_photo_is_recognised_when_saved_again_scaled_or_annotated_anew(photo, graphs_of, tmp_path):
    photo.save(tmp_path / "seen.jpg", quality=90)
    photo.save(tmp_path / "a.jpg", quality=50)
    photo.save(tmp_path / "b.png")
    photo.resize((321, 240)).save(tmp_path / "c.jpg", quality=75)
    photo.resize((1300, 972)).save(tmp_path / "d.jpg", quality=95)
    sideways = Image.Exif()
    sideways[ExifTags.Base.Orientation] = 6
    photo.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "e.jpg", exif=sideways)
    seen = Fingerprints.of(graphs_of(record(CUP, TABLE, image="seen.jpg")))

    copies = graphs_of(*(record(image=name) for name in ("a.jpg", "b.png", "c.jpg", "d.jpg", "e.jpg")))

    assert seen.recognises(copies).tolist() == [True] * 5


def test_a_heic_photo_is_known_by_its_own_pixels_and_not_by_its_preview(photo, graphs_of, tmp_path):
    photo.save(tmp_path / "phone.heic", thumbnails=[400], quality=30, enc_params={"preset": "ultrafast"})
    read_image(tmp_path / "phone.heic").save(tmp_path / "copy.png")

    phone = Fingerprints.of(graphs_of(record(CUP, TABLE, image="phone.heic")))
    copy = Fingerprints.of(graphs_of(record(CUP, TABLE, image="copy.png")))

    assert phone.photos == copy.photos


def test_a_fixed_camera_s_frames_differ_even_under_equal_annotations(photo, graphs_of, tmp_path):
    for name, left in (("seen", 300), ("moved", 310), ("gone", None)):
        frame = photo.copy()
        if left:
            frame.paste("white", (left, 200, left + 14, 214))
        frame.save(tmp_path / f"{name}.jpg")
    seen = Fingerprints.of(graphs_of(record(CUP, TABLE, image="seen.jpg")))
    (tmp_path / "broken.jpg").write_bytes(b"no photo")

    frames = graphs_of(*(record(CUP, TABLE, image=f"{name}.jpg") for name in ("moved", "gone", "absent", "broken")))

    assert seen.recognises(frames).tolist() == [False, False, True, True]
    assert Fingerprints.of(graphs_of(record(CUP, TABLE))).recognises(frames).all()


def test_annotations_are_recognised_in_any_order_case_and_scale_but_not_by_id(graphs_of):
    other_cup = "cup", [101, 10, 180, 60]
    seen = Fingerprints.of(graphs_of(record(CUP, TABLE, other_cup, width=320, height=240)))
    smaller = [(label.upper(), [round(0.7 * side) for side in box]) for label, box in (other_cup, TABLE, CUP)]

    different = graphs_of(
        record(("cup", [108, 80, 148, 130]), TABLE, other_cup),
        record(("mug", CUP[1]), TABLE, other_cup),
        record(CUP, TABLE, other_cup, relation=(0, "near", 1)),
        record(CUP, TABLE),
    )

    assert not seen.recognises(different).any()
    assert seen.recognises(graphs_of(record(*smaller, relation=(2, "On", 1), id="copy"))).all()


def test_a_false_relation_does_not_count_but_an_older_run_that_counted_it_still_protects(graphs_of):
    plain = record(CUP, TABLE)
    claim = {"subject": 0, "predicate": "under", "object": 1}
    judged = graphs_of(plain | {"relations": [*plain["relations"], claim | {"holds": False}]})
    misread = graphs_of(plain | {"relations": [*plain["relations"], claim]})

    assert Fingerprints.of(judged).annotations == Fingerprints.of(graphs_of(plain)).annotations
    assert Fingerprints.of(graphs_of(plain)).recognises(judged).all()
    assert as_in_format_3(Fingerprints.of(misread)).recognises(judged).all()


def test_trivial_graphs_are_nobody_s(graphs_of):
    frame = [0, 0, 320, 240]
    trivial = graphs_of(record(), record(("sky", frame)), record(("sky", frame), ("sea", [2, 3, 318, 239])))

    assert not Fingerprints.of(trivial).recognises(trivial).any()


def test_a_lone_box_must_agree_to_the_pixel(graphs_of):
    asked = graphs_of(record(CUP), record(("cup", [101, 80, 141, 130])))

    assert Fingerprints.of(graphs_of(record(CUP))).recognises(asked).tolist() == [True, False]


def test_a_small_copy_s_rounded_boxes_are_recognised_both_ways(scenes):
    large = without_photos(scenes)
    small = scaled(large, 4)

    assert Fingerprints.of(large).recognises(small).all() and Fingerprints.of(small).recognises(large).all()


@pytest.mark.parametrize("shown", [lambda graphs: graphs, without_photos])
def test_rendered_scenes_are_told_apart(shown, scenes):
    seen = Fingerprints.of(scenes.in_split("train"))

    assert seen.recognises(shown(scenes)).tolist() == [split == "train" for split in scenes.split]


def test_joining_repeats_nothing_and_storing_loses_nothing(scenes):
    parts = [Fingerprints.of(scenes.select(range(*ends))) for ends in ((0, 6), (3, 9), (0, 0))]
    joined = parts[0].joined(parts[1]).joined(parts[2])

    stored = Fingerprints.from_tensors(load(save(joined.tensors())))

    torch.testing.assert_close(stored.tensors(), Fingerprints.of(scenes.select(range(9))).tensors())
    assert stored.recognises(scenes).nonzero()[:, 0].tolist() == list(range(9))
    assert not Fingerprints.from_tensors(load(save(Fingerprints.empty().tensors()))).recognises(scenes).any()


def test_damaged_tensors_are_refused(scenes):
    whole = Fingerprints.of(scenes.select([0, 1])).tensors()
    damages = [{name: damage} for name, tensor in whole.items() for damage in (None, tensor.half(), tensor[..., :0])]

    for damage in [*damages, {"sizes": -whole["sizes"]}, {"names": whole["names"][0]}]:
        with pytest.raises(InputError, match="fingerprints"):
            Fingerprints.from_tensors(whole | damage)


def test_ruling_rows_out_agrees_with_comparing_them_all():
    random = np.random.default_rng(0)
    table, asked = random.integers(0, 32, (2, 300, 5), dtype=np.uint8)
    tolerances = np.array([3, 4, 5, 6, 7])

    plain = [np.flatnonzero((photo_search._wrapped_gaps(table, row) <= tolerances).all(axis=1)) for row in asked]
    found = [dict(photo_search._rows_within(table, np.arange(300), row, tolerances)) for row in asked]

    assert [list(rows) for rows in found] == [rows.tolist() for rows in plain]
    assert 0 < sum(map(bool, found)) < 300


def test_a_layout_at_another_place_and_size_is_another_image(graphs_of):
    def person(body, hat):
        return record(("person", body), ("hat", hat), width=1920, height=1080)

    seen = Fingerprints.of(graphs_of(person([1283, 66, 1381, 313], [1313, 66, 1352, 98])))
    asked = graphs_of(person([635, 28, 683, 137], [649, 28, 669, 42]))

    assert not seen.recognises(asked).any()
    assert not seen.recognises(without_sizes(asked)).any()
    assert not as_in_format_3(seen).recognises(asked).any()


@pytest.mark.parametrize(("heights", "jitter"), [((100, 400), 0.04), ((100, 400), 0), ((200, 200), 0)])
def test_thousands_of_graphs_with_the_same_names_hardly_match_by_chance(heights, jitter):
    graphs = helmets(2500, np.random.default_rng(1), heights=heights, jitter=jitter)
    trained, others = graphs[:2000], graphs[2000:]
    seen = Fingerprints.of(trained)

    assert seen.recognises(trained[:200]).all()
    assert seen.recognises(others).sum() <= 2  # of one size, two may well be equal to the pixel
    assert seen.recognises(without_sizes(others)).sum() <= 2
    assert as_in_format_3(seen).recognises(others).sum() <= 2


@pytest.fixture(scope="module")
def street(tmp_path_factory):
    """Frames of a dim street with small, faint people: twelve to train on, and eight others."""
    random = np.random.default_rng(0)
    scene = Image.fromarray(random.integers(30, 50, (9, 16), dtype=np.uint8)).resize((1920, 1080))
    frames = street_frames(np.asarray(scene, dtype=np.float32), 20, tmp_path_factory.mktemp("street") / "x", random)
    return frames[:12], frames[12:]


def test_frames_with_faint_people_in_other_places_are_other_images(street):
    trained, others = street
    seen = Fingerprints.of(trained)

    assert not seen.recognises(others).any()
    assert not as_in_format_3(seen).recognises(others).any()
    assert as_in_format_3(seen).recognises(trained).all()


def test_a_frame_is_itself_when_saved_again_and_annotated_elsewhere(street, tmp_path):
    trained = street[0]
    paths = [str(tmp_path / f"{row}.jpg") for row in range(3)]
    for source, path in zip(trained.image_path, paths, strict=False):
        Image.open(source).resize((960, 540)).save(path, quality=75)

    assert Fingerprints.of(trained).recognises(replace(street[1][:3], image_path=paths)).all()


def test_the_place_of_a_box_tells_frames_apart_that_the_coarse_grid_cannot(graphs_of, tmp_path):
    for name, left in (("seen", 300), ("other", 900)):
        frame = Image.new("L", (1920, 1080), 40)
        frame.paste(46, (left, 500, left + 24, 560))
        frame.save(tmp_path / f"{name}.png")
    seen = Fingerprints.of(graphs_of(record(("person", [300, 500, 324, 560]), image="seen.png")))

    assert seen.recognises(graphs_of(record(image="seen.png"), record(image="other.png"))).tolist() == [True, False]


@pytest.mark.parametrize("version", [2, 3])
def test_a_stored_run_s_fingerprints_still_protect_also_in_a_child(version, scenes):
    folder = Path(__file__).parents[1] / "stored" / f"version-{version}"
    graphs = load_dataset(folder / "graphs.jsonl")
    stored = Fingerprints.from_tensors(load_file(folder / "run" / "fingerprints.safetensors"))
    child = Fingerprints.from_tensors(Fingerprints.of(scenes[-1:]).joined(stored).tensors())
    was_seen = [split != "test" for split in graphs.split]

    for fingerprints in (stored, child):
        assert fingerprints.is_complete
        assert fingerprints.recognises(graphs).tolist() == was_seen
        assert fingerprints.recognises(without_photos(graphs)).tolist() == was_seen


@pytest.mark.slow
def test_the_real_training_graphs_are_found_wherever_they_are_and_nowhere_else(real_data):
    photos, graphs = load_dataset(real_data / "photos"), load_dataset(real_data / "gqa-graphs")
    trained = GraphSet.concatenate([photos.in_split("train", "val"), graphs])
    seen, gqa200, ids = Fingerprints.of(trained), load_dataset(real_data / "gqa200"), set(trained.image_id)

    assert seen.recognises(gqa200).tolist() == [image_id in ids for image_id in gqa200.image_id]
    assert not seen.recognises(photos.in_split("test")).any()
    vrd = load_dataset(real_data / "vrd-benchmark")
    assert not seen.recognises(without_photos(vrd)).any()
    # VRD and Visual Genome do share these photos, at other sizes and under other names.
    shared = "114198969 3163440231 5242879582 5568917201 7361214092 7768981210 8684876231"
    assert {vrd.image_id[row].partition("_")[0] for row in seen.recognises(vrd).nonzero()} == set(shared.split())
    assert len(save(seen.tensors())) < 2e6
