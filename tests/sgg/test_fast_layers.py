import pytest
import torch

from sgg.fast import PaddedConv, linear


@pytest.mark.parametrize("has_bias", [False, True])
def test_a_large_product_at_prediction_equals_torch_s_also_on_strided_tensors(has_bias):
    torch.manual_seed(0)
    rows, weight, bias = torch.randn(1001, 260)[:, ::2], torch.randn(130, 99).T, torch.randn(99) if has_bias else None

    with torch.no_grad():
        torch.testing.assert_close(
            linear(rows, weight, bias), rows @ weight.T + (0 if bias is None else bias), atol=1e-4, rtol=0
        )


@pytest.mark.parametrize("side", [1, 2])
def test_a_padded_convolution_equals_torch_s(side):
    torch.manual_seed(0)
    conv, maps = PaddedConv(3, 4), torch.randn(5, 3, side, side)

    torch.testing.assert_close(conv(maps), torch.nn.functional.conv2d(maps, conv.weight, conv.bias, padding=1))
