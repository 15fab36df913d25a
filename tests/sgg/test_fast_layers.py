import pytest
import torch

from sgg.layers.fast import linear


@pytest.mark.parametrize("has_bias", [False, True])
def test_a_large_product_at_prediction_equals_torch_s_also_on_strided_tensors(has_bias):
    torch.manual_seed(0)
    rows, weight, bias = torch.randn(1001, 260)[:, ::2], torch.randn(130, 99).T, torch.randn(99) if has_bias else None

    with torch.no_grad():
        torch.testing.assert_close(
            linear(rows, weight, bias), rows @ weight.T + (0 if bias is None else bias), atol=1e-4, rtol=0
        )
