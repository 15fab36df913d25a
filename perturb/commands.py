"""The commands that perturb graphs and corrupt images."""

from pathlib import Path
from typing import Annotated, Any

import typer

from graphs.support import options
from graphs.support.console import note, print_json, print_table, results
from perturb.methods import NEEDS_VECTORS, TITLES, Method

app = typer.Typer()


@app.command()
def perturb(
    data: options.Data,
    out: Annotated[Path, typer.Argument(metavar="OUT", help="The graph file to write.")],
    method: Annotated[Method, typer.Option(help="How new labels are drawn.")] = "graphn",
    split: Annotated[options.Split, typer.Option(help="The split to change. The others are copied.")] = "train",
    fraction: Annotated[float, typer.Option(help="The share of each graph's objects to relabel.")] = 0.2,
    top_k: Annotated[int | None, typer.Option(help="Nearest classes to use: 5 for graphn, 10 for neigh.")] = None,
    alpha: Annotated[float, typer.Option(help="The lowest training count of a triplet that graphn trusts.")] = 2,
    vectors: options.Vectors = options.DEFAULT_VECTORS,
    counts: options.Counts = None,
    images: options.Images = None,
    seed: options.Seed = 0,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Relabel objects to make rare compositions, and report how many of those the test split has."""
    from graphs.datasets.graph_file import write_graphs
    from graphs.datasets.loading import dataset_files, load_dataset
    from graphs.support.files import refuse_inputs
    from graphs.support.outputs import claimed
    from graphs.text.word_vectors import embed_names
    from perturb.factory import make_perturbation
    from perturb.oracle import UPPER_BOUND
    from perturb.splits import perturb_split, summarise, with_training_of

    files = dataset_files(data)
    inputs = [options.source_path(vectors), *files, *dataset_files(counts or data)]
    with claimed([out], command="perturb", force=force, inputs=inputs, source=files):
        dataset = load_dataset(data, images=images)
        dataset.require_split(split).require_labels()
        reference = dataset if counts is None else with_training_of(dataset, load_dataset(counts))
        refuse_inputs([out], dataset.image_path)
        embedded = embed_names(reference.vocabulary.objects, vectors) if method in NEEDS_VECTORS else None
        perturbation = make_perturbation(
            method, reference, vectors=embedded, fraction=fraction, top_k=top_k, alpha=alpha, seed=seed
        )
        record = {"method": method, **perturbation.settings, "seed": seed}
        perturbed = perturb_split(dataset, split, perturbation, record=record)
        summary = summarise(perturbed.in_split(split), perturbation, reference)
        write_graphs(perturbed, out)

    if method == "oracle":
        note(UPPER_BOUND)
    if as_json:
        print_json(summary | {"split": split, "perturbation": record, "upper_bound": method == "oracle"})
    else:
        _print_summary(summary, TITLES[method], split)
    note(f"wrote {out}")


@app.command()
def corrupt(
    source: Annotated[Path, typer.Argument(metavar="IMAGE|DATA", help="An image, a graph file or a dataset's folder.")],
    out: Annotated[Path, typer.Argument(metavar="OUT", help="A .png file for an image; a folder for a dataset.")],
    corruption: Annotated[str, typer.Option(metavar="NAME", help=options.CORRUPTION_HELP)],
    severity: Annotated[int, typer.Option(min=1, max=5, help="How strong it is.")] = 5,
    split: Annotated[options.Split, typer.Option(help="The split to corrupt. The others are copied.")] = "test",
    images: options.Images = None,
    seed: options.Seed = 0,
    force: options.Force = False,
) -> None:
    """Add noise, blur, weather or digital damage to an image, or to a dataset's test images."""
    from graphs.datasets.loading import is_dataset
    from perturb.corruptions import Corruption
    from perturb.corruptions.files import corrupt_dataset, corrupt_image

    damage = Corruption(corruption, severity, seed)
    if source.is_dir() or is_dataset(source):
        out = corrupt_dataset(source, out, damage, split=split, images=images, force=force)
    else:
        corrupt_image(source, out, damage, force=force)
    note(f"wrote {out}")


def _print_summary(summary: dict[str, Any], title: str, split: str) -> None:
    results.print(
        f"{title} changed {summary['nodes_changed']:,} objects and {summary['triplets_changed']:,} relations "
        f"in {summary['graphs']:,} {split} graphs."
    )
    if summary["no_candidate"] is not None:
        results.print(f"{summary['no_candidate']:.0f}% of its draws found no candidate and fell back on neighbours.")
    rows = [(name.replace("_", "-"), rate) for name, rate in summary["hit_rate"].items()]
    print_table(["test subset", "hit rate, %"], rows)
