import pytest
import torch
import torch_geometric.typing

from sgg.transforms import normalise

pytest.importorskip("torch_scatter", reason="the extra `scatter` is not installed")


@pytest.mark.parametrize(("norm", "kernel"), [("nrm", "segment_sum_csr"), ("nrm-peak", "segment_max_csr")])
def test_torch_scatter_s_kernel_runs_and_changes_no_result(norm, kernel, monkeypatch):
    torch.manual_seed(0)
    given = torch.randn(3, 4, 6, 6), torch.rand(5, 2, 2).sort(dim=1).values.flatten(1), torch.tensor([0, 3, 3, 5])
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        fast = normalise(*given, norm=norm)

    monkeypatch.setattr(torch_geometric.typing, "WITH_TORCH_SCATTER", False)

    assert f"torch_scatter::{kernel}" in {event.key for event in profile.key_averages()}
    torch.testing.assert_close(fast, normalise(*given, norm=norm))
