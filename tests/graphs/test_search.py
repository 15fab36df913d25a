import json
import math
import random
import re

import pytest
import torch
from torch.nn.functional import normalize

from graphs import InputError, embed_names, find, from_records, read_graphs, write_graphs
from graphs.datasets.search import read_patterns


def record(image_id, *relations):
    """Relations are (subject, predicate, object, score, subject's score), or their starts."""
    objects, rows = [], []
    for subject, predicate, target, score, subject_score in ((*row, None, None)[:5] for row in relations):
        rows.append({"subject": len(objects), "predicate": predicate, "object": len(objects) + 1, "score": score})
        objects += [
            {"label": subject, "box": [0, 0, 9, 9], "score": subject_score},
            {"label": target, "box": [5, 5, 20, 20]},
        ]
    return {"id": image_id, "objects": objects, "relations": rows}


@pytest.fixture
def graphs():
    return from_records(
        [
            record("empty"),
            record("rider", ("man", "riding", "horse", 0.8, 0.5), ("man", "wearing", "<b>", 0.9)),
            record(
                "cyclist",
                ("man", "riding", "bike", 0.2),
                ("Man", "riding", "bike", 0.7),
                ("man", "wearing", "cap", 0.1),
            ),
            record("unnamed", (None, "riding", "salt, pepper", 0.3)),
        ]
    )


@pytest.fixture
def data(graphs, tmp_path):
    write_graphs(graphs, tmp_path / "graphs.jsonl")
    return tmp_path / "graphs.jsonl"


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        (["man, riding, *"], [("cyclist", 0.7), ("rider", 0.4)]),
        ([" MAN ,Riding，*\r\n"], [("cyclist", 0.7), ("rider", 0.4)]),
        (["*, riding, *"], [("cyclist", 0.7), ("rider", 0.4), ("unnamed", 0.3)]),
        (["*, riding, *", "*, wearing, *"], [("rider", 0.4), ("cyclist", 0.1)]),
        (['*, *, "salt, pepper"'], [("unnamed", 0.3)]),
        (['"salt, pepper", *, *'], []),
        (["horse, riding, man"], []),
    ],
)
def test_an_image_scores_by_the_best_relation_of_its_weakest_pattern(graphs, patterns, expected):
    assert [match[:2] for match in find(graphs, *patterns)] == expected


def test_a_score_that_equals_the_threshold_reaches_it(graphs):
    assert find(graphs, "*, riding, *", threshold=0.7) == [("cyclist", 0.7, 2)]


def test_the_search_equals_a_plain_loop():
    draw = random.Random(0)
    scenes = [
        [(*(draw.choice(names) for names in ("ab", "pq", "ab")), draw.choice([0.5, 1])) for _ in range(number % 6)]
        for number in range(60)
    ]
    graphs = from_records([record(str(number), *rows) for number, rows in enumerate(scenes)])

    for patterns in (["a,p,b"], ["*,q,a", "b,*,*"], ["*,*,*"]):
        expected = []
        for number, rows in enumerate(scenes):
            fits = [
                [row[3] for row in rows if re.fullmatch(text.replace("*", "."), ",".join(row[:3]))] for text in patterns
            ]
            expected += [(-min(map(max, fits)), -sum(map(len, fits)), number)] if all(fits) else []
        assert find(graphs, *patterns) == [(str(number), -score, number) for score, _, number in sorted(expected)]


@pytest.mark.parametrize("patterns", [[], [""], ["man riding horse"], ["man, , horse"], ["a, b, c, d"], [["a, b, c"]]])
def test_a_malformed_pattern_is_refused(graphs, patterns):
    with pytest.raises(InputError, match="SUBJECT, PREDICATE, OBJECT"):
        find(graphs, *patterns)


def test_a_threshold_that_is_no_score_is_refused(graphs):
    with pytest.raises(InputError, match="between 0 and 1"):
        find(graphs, "*, *, *", threshold=math.nan)


def test_meaning_joins_synonyms_and_kinds_but_not_opposites_or_unknown_names():
    axes = {"sofa": 0, "couch": 0, "person": 1, "man": 1, "woman": 1, "animal": 2, "dog": 2, "left": 3, "right": 3}
    axes |= {"rides": 4, "riding": 4}

    def vectors_of(names):
        return normalize(
            torch.tensor([[float(axes.get(name.split()[-1]) == axis) for axis in range(5)] for name in names])
        )

    scene = record("1", ("couch", "left", "man"), ("woman", "right", "dog"), ("animal", "riding", "qwerty"))
    texts = ["sofa, rides, person", "man, left, dog", "animal, *, asdf"]

    assert [pattern.names for pattern in read_patterns(texts, from_records([scene]).vocabulary, vectors_of)] == [
        (["couch"], ["riding"], ["man", "woman"]),
        (["man"], ["left"], ["dog"]),
        (["animal", "dog"], None, []),
    ]


@pytest.mark.slow
def test_real_names_match_by_meaning(real_data):
    scene = record("1", ("man", "to the left of", "dog"), ("man", "to the right of", "dog"))
    vocabulary = read_graphs(real_data / "photos/graphs.jsonl").vocabulary.extended(from_records([scene]).vocabulary)
    texts = ["person, rides, sofa", "man, to the left of, dog"]

    broad, narrow = read_patterns(
        texts, vocabulary, lambda names: embed_names(names, "hf:sentence-transformers/all-MiniLM-L6-v2")
    )

    people = ["boy", "child", "girl", "guy", "lady", "man", "people", "person", "player", "woman"]
    assert broad.names == (people, ["riding"], ["couch"])
    assert narrow.names == (["man"], ["to the left of"], ["dog"])


def test_the_command_lists_the_best_and_says_how_many_there_are(cli, data):
    listed = cli("find", data, "*, riding, *", "--limit", 2).out

    assert "3 of 4 graphs" in listed
    assert [line.split() for line in listed.splitlines()[2:]] == [
        ["0.70", "cyclist", "man", "riding", "bike"],
        ["0.40", "rider", "man", "riding", "horse"],
    ]
    assert cli("find", data, "man, riding, *", "--threshold", 0.5, "--json").json == {
        "total": 1,
        "names": [[["man"], ["riding"], None]],
        "matches": [{"id": "cyclist", "score": 0.7, "image": None}],
    }


def test_an_unknown_name_finds_nothing_and_the_nearest_are_named(cli, data, tmp_path):
    outcome = cli("find", data, "man, ridng, *", "--json", "--out", tmp_path / "page.html")

    assert json.loads(outcome.out)["matches"] == []
    assert "no predicate is named 'ridng'; spelled most alike: 'riding'" in outcome.err


def test_a_search_that_finds_nothing_points_to_matching_by_meaning(cli, data):
    assert "--run starter" in cli("find", data, "person, riding, *").err
    assert "--run" not in cli("find", data, "man, riding, *").err


def test_the_page_shows_the_fitting_relations_and_replaces_only_itself(cli, data, tmp_path):
    page = tmp_path / "page.html"
    command = "find", data, "man, *, <b>", "--out"
    page.write_text("mine")

    assert "--force" in cli(*command, page).err
    assert "must end in .html" in cli(*command, data, "--force").err
    assert page.read_text() == "mine"
    assert [cli(*command, page, *more).status for more in (["--force"], [])] == [0, 0]
    text = page.read_text(encoding="utf-8")
    assert "<td>wearing</td>" in text
    assert not re.search("riding|cyclist|<b>", text)


def test_nothing_is_found_in_nothing(graphs):
    assert find(graphs[:0], "*, *, *") == find(graphs[:1], "*, *, *") == []
