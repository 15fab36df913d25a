"""The manual's commands and Python examples, page by page, on rendered scenes."""

import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import sgg
from graphs import write_graphs
from graphs.images.reading import read_image
from graphs.support.options import DEFAULT_VECTORS
from sgg.models import MODELS
from sgg.settings.choices import DETR, OWL_VIT

ROOT = Path(sgg.__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NEED_BERT = ("perturbations", "plausibility")


def examples(page):
    """(language, text) in order. Those that run the shipped experiments have tests of their own."""
    for language, text in re.findall(r"^```(sh|python|toml)\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M):
        parts = (
            [line.partition("  #")[0] for line in text.splitlines() if line.startswith("sgg ")]
            if language == "sh"
            else [text]
        )
        yield from ((language, part) for part in parts if "experiments/" not in part)


@pytest.fixture
def workshop(toy, toy_vectors, tmp_path, monkeypatch):
    """A working directory with the files that the manual supposes."""
    monkeypatch.chdir(tmp_path)
    few = toy.select(
        [row for split in ("train", "val", "test") for row in [i for i, s in enumerate(toy.split) if s == split][:7]]
    )
    few = replace(few, image_id=["17", "2353884", "2320168", *few.image_id[3:]])
    for name in (
        "data/photos/graphs",
        "data/vrd/graphs",
        "data/gqa200/graphs",
        "data/gqa/graphs",
        "perturbed",
        "predictions",
    ):
        write_graphs(few, f"{name}.jsonl")
    claims = replace(few, holds=torch.arange(len(few.holds)) % 3 > 0)
    for name in ("data/judged/graphs", "corrections"):
        write_graphs(claims, f"{name}.jsonl")
    Path("data/gqa/images").symlink_to(Path(few.image_path[0]).parent)
    Path("photos").mkdir()
    for name in ("kitchen.jpg", "photos/kitchen.jpg"):
        read_image(few.image_path[0]).resize((500, 375)).save(name)
    Path("ids.txt").write_text("2353884 train\n2320168 test\n", encoding="utf-8")
    for name in (DEFAULT_VECTORS, "glove.6B.200d.txt"):
        shutil.copy(toy_vectors, name)
    yield tmp_path
    MODELS.pop("attention", None)


def carry_out(items, cli):
    for language, text in items:
        if language == "sh":
            outcome = cli(*shlex.split(text)[1:])
            assert outcome.status == 0, f"{text}\n{outcome.err}"
        elif language == "python":
            exec(text, {"__name__": "example"})
        elif text.startswith("# "):
            Path(text.splitlines()[0].removeprefix("# ")).write_text(text, encoding="utf-8")


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.slow] * (page.stem in NEED_BERT), id=page.stem)
        for page in PAGES
        if any("starter" not in text for _, text in examples(page))
    ],
)
def test_a_page_s_examples_run(page, workshop, tiny_owl, tiny_detector, cli):
    """A folder with a model's name stands in for it."""
    shutil.copytree(tiny_owl, OWL_VIT)
    shutil.copytree(tiny_detector, DETR)

    carry_out([example for example in examples(page) if "starter" not in example[1]], cli)


@pytest.mark.slow
def test_the_examples_with_the_starter_run(workshop, cli):
    for page in PAGES:
        carry_out([example for example in examples(page) if "starter" in example[1]], cli)
        shutil.rmtree("runs", ignore_errors=True)

    assert (workshop / "drawings/kitchen.png").is_file()


@pytest.mark.parametrize(
    "page",
    [*PAGES, ROOT / "CONTRIBUTING.md", ROOT / "sgg/starter/README.md", ROOT / "experiments/judge/README.md"],
    ids=lambda page: page.stem,
)
def test_links_lead_to_files_and_headings(page):
    def anchors(path):
        headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.M)
        return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}

    for link in re.findall(r"\]\(([^)]+)\)", page.read_text(encoding="utf-8")):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.stem)
def test_the_source_files_that_a_page_names_exist(page):
    named = re.findall(r"(?:[\w-]+/)+[a-z0-9_-]+\.(?:py|toml)\b", page.read_text(encoding="utf-8"))

    assert [name for name in named if not (ROOT / name).is_file()] == []
