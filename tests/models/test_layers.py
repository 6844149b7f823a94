"""The CPU kernels of the linear layer."""

import pytest
import torch
from torch.nn import functional as F

from xicpipe.models import layers


@pytest.mark.parametrize("has_avx_512", [True, False])
@pytest.mark.parametrize("has_bias", [True, False])
def test_each_kernel_matches_torch_in_output_and_gradients(monkeypatch, has_avx_512, has_bias):
    monkeypatch.setattr(layers, "HAS_AVX_512", has_avx_512)
    shapes = [(5, 3, 1024), (2100, 1024)]
    if has_bias:
        shapes.append((2100,))
    arguments = [torch.randn(shape, requires_grad=True) for shape in shapes]
    output_gradient = torch.randn(5, 3, 2100)

    def compute_output_and_gradients(function):
        output = function(*arguments)
        return output, torch.autograd.grad(output, arguments, output_gradient)

    actual = compute_output_and_gradients(layers.apply_linear)
    expected = compute_output_and_gradients(F.linear)
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-4)
