import pytest
import torch

from graphs import embed_names, load_dataset
from perturb import hit_rates, make_perturbation

# The authors' code (bknyaz/sgg) on VRD's training split, mean of 3 seeds: zero-, 10-, 100-shot and all.
REFERENCE = {
    ("rand", 2): (1.45, 4.30, 2.32, 8.55),
    ("neigh", 2): (2.02, 6.75, 6.17, 17.86),
    ("graphn", 2): (1.76, 8.66, 5.02, 16.45),
    ("graphn", 5): (1.81, 8.60, 7.34, 19.25),
    ("graphn", 10): (1.82, 7.64, 8.50, 20.46),
    ("graphn", 20): (1.83, 7.57, 8.11, 20.32),
}


@pytest.fixture(scope="module")
def vrd(real_data):
    dataset = load_dataset(real_data / "vrd")
    return dataset, embed_names(dataset.vocabulary.objects, str(real_data / "glove.6B.200d.subset.txt"))


@pytest.mark.parametrize(("method", "alpha"), REFERENCE)
def test_hit_rates_match_the_authors_code(vrd, method, alpha):
    dataset, vectors = vrd
    transforms = [make_perturbation(method, dataset, vectors=vectors, alpha=alpha, seed=seed) for seed in range(3)]
    runs = [list(hit_rates(transform.apply(dataset.in_split("train")), dataset).values()) for transform in transforms]

    zero_shot, *others = torch.tensor(runs).mean(dim=0).tolist()

    assert zero_shot == pytest.approx(REFERENCE[method, alpha][0], abs=0.4)
    assert others == pytest.approx(REFERENCE[method, alpha][1:], abs=1)


def test_oracle_always_hits(vrd):
    dataset, _ = vrd
    perturbed = make_perturbation("oracle", dataset, vectors=None).apply(dataset.in_split("train"))
    assert hit_rates(perturbed, dataset) == {"zero_shot": 100, "10_shot": 0, "100_shot": 0, "all": 100}
