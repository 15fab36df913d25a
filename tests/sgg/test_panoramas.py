from dataclasses import replace

import pytest
import torch
from PIL import Image

import sgg
from graphs.images.reading import read_image
from sgg.evaluation.evaluate import evaluate
from sgg.prediction.panoramas import _stretch, _windows
from sgg.studies.trials import Trial, Trials


def test_windows_worked_by_hand():
    whole = torch.tensor([0.0, 0, 400, 100])

    assert _windows(whole)[:, ::2].tolist() == [[0, 150], [83, 233], [167, 317], [250, 400]]
    assert _windows(whole[[1, 0, 3, 2]])[1].tolist() == [0, 83, 100, 233]
    assert _stretch(torch.tensor([[370.0, 5, 395, 50]]), whole).tolist() == [300, 0, 400, 100]
    assert len(_windows(torch.tensor([0.0, 0, 9000, 3]))) <= 17


@pytest.mark.parametrize("fixture", ["open_run", "full_run"])
def test_a_photo_within_a_panorama_gets_the_graph_that_it_gets_alone(fixture, request, toy):
    run, photo = sgg.load(request.getfixturevalue(fixture)), read_image(toy.image_path[0])
    boxes = (
        torch.cat([toy[0].boxes, torch.tensor([[0, 0, photo.width, 20]])])
        .clamp(0)
        .minimum(torch.tensor(photo.size * 2))
    )
    wide, shift = Image.new("RGB", (5 * photo.width, photo.height)), torch.tensor([2 * photo.width, 0] * 2)
    wide.paste(photo, (2 * photo.width, 0))

    alone, within, after = run.predict([photo, wide, photo], boxes=[boxes, boxes + shift, boxes])

    assert within.triplets() == alone.triplets() == after.triplets()
    assert torch.equal(within.boxes, boxes + shift)
    torch.testing.assert_close(within.edge_score, alone.edge_score)


def test_objects_all_along_a_panorama_are_found_named_and_related(open_run, toy):
    run, wide = sgg.load(open_run), read_image(toy.image_path[0]).resize((800, 100))

    found = run.predict(wide)
    named = run.predict(wide, boxes=[[0, 0, 50, 90], [740, 5, 800, 95], [0, 80, 800, 100]], labels=["dog", None, None])

    assert found.num_nodes > run.settings.detections and found.boxes[:, 2].max() <= 800
    assert (named.labels()[0], named.score[0], named.num_edges, None in named.labels()) == ("dog", 1, 6, False)


@pytest.mark.parametrize("plain", [0, 2])
def test_a_study_scores_panoramas_as_evaluate_does(plain, full_run, toy, tmp_path):
    run, truth = sgg.load(full_run), toy[: plain + 6]
    paths, sizes = list(truth.image_path), truth.image_size.clone()
    for row in range(plain, len(truth)):
        photo, paths[row] = read_image(paths[row]), str(tmp_path / f"{row}.png")
        photo.crop((0, 0, 6 * photo.width, photo.height)).save(paths[row])
        sizes[row, 0] *= 6
    truth = replace(truth, image_path=paths, image_size=sizes)
    trials, trial = Trials(truth, tmp_path / "matches"), Trial(run, "predcls")

    trials.complete([trial])

    assert torch.equal(trials.recall(trial).ranks, evaluate(run.predictor, truth, task="predcls").ranks)
