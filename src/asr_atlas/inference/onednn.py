"""Float32 layers on oneDNN, which unlike torch's default backend uses AMD processors fully.

The operators are private to torch, so `validate_operators` checks them before use.
"""

from functools import partial
from typing import override

import torch
from torch import Tensor, nn


def has_onednn(weight: Tensor) -> bool:
    """Return whether the device and dtype of `weight` allow the oneDNN operators."""
    return (
        weight.device.type == "cpu"
        and weight.dtype == torch.float32
        and torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    )


def onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `inputs @ weight.T + bias`."""
    product: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return product


class PackedLinear(nn.Module):
    """A linear layer whose weight is converted to oneDNN's layout once, not at each call."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self._is_packed = has_onednn(weight)
        weight = weight.detach().contiguous()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(weight, None) if self._is_packed else weight
        self._bias = None if bias is None else bias.detach()

    @override
    def forward(self, inputs: Tensor) -> Tensor:
        linear = onednn_linear if self._is_packed else nn.functional.linear
        return linear(inputs, self._weight, self._bias)


class PackedConvolution(nn.Module):
    """A 1-D convolution in channels-last layout, which takes and returns transposed views without a copy."""

    def __init__(self, convolution: nn.Conv1d) -> None:
        super().__init__()
        self._bias = None if convolution.bias is None else convolution.bias.detach()
        # Padding, stride, dilation and groups of the equivalent 2-D convolution of a one-row image.
        self._geometry = [0, *convolution.padding], [1, *convolution.stride], [1, 1], convolution.groups
        weight = convolution.weight.detach()[:, :, None].contiguous(memory_format=torch.channels_last)
        typical_shape = [1, convolution.in_channels, 1, 1024]
        self._weight = torch.ops.mkldnn._reorder_convolution_weight(weight, *self._geometry, typical_shape)

    @override
    def forward(self, inputs: Tensor) -> Tensor:
        image = inputs.mT.contiguous()[:, None].permute(0, 3, 1, 2)
        filtered: Tensor = torch.ops.mkldnn._convolution_pointwise(
            image, self._weight, self._bias, *self._geometry, "none", [], ""
        )
        return filtered[:, :, 0]


def pack_linear_layers(model: nn.Module) -> None:
    """Replace the linear layers of `model` by `PackedLinear`, which has no `weight` for the model to read."""
    for parent in list(model.modules()):
        for name, layer in parent.named_children():
            if type(layer) is nn.Linear and has_onednn(layer.weight):
                setattr(parent, name, PackedLinear(layer.weight, layer.bias))
                # Freed at once, so that the model is never in memory twice.
                del layer.weight


def use_fast_linear(model: nn.Module) -> None:
    """Run the linear layers of `model` on oneDNN without packing. Safe for any model, and nearly as fast."""
    for layer in model.modules():
        if type(layer) is nn.Linear and has_onednn(layer.weight):
            layer.forward = partial(onednn_linear, weight=layer.weight, bias=layer.bias)  # type: ignore[method-assign]


@torch.inference_mode()
def validate_operators() -> None:
    """Raise ArithmeticError if oneDNN is usable and a private operator differs from its public equivalent."""
    # Loading a model must not advance the random state of the caller, such as a training loop.
    with torch.random.fork_rng(devices=[]), torch.device("cpu"):
        linear, inputs = nn.Linear(24, 40, dtype=torch.float32), torch.randn(2, 9, 24, dtype=torch.float32)
        convolution = nn.Conv1d(8, 12, 3, stride=2, padding=1, groups=2, dtype=torch.float32)
        signal = torch.randn(1, 8, 33, dtype=torch.float32)
    if not has_onednn(linear.weight):
        return
    results = {
        "linear": (onednn_linear(inputs, linear.weight, linear.bias), linear(inputs)),
        "packed linear": (PackedLinear(linear.weight, None)(inputs), inputs @ linear.weight.T),
        "convolution": (PackedConvolution(convolution)(signal), convolution(signal)),
    }
    for name, (actual, expected) in results.items():
        if actual.shape != expected.shape or not torch.allclose(actual, expected, rtol=1e-3, atol=1e-4):
            raise ArithmeticError(f"oneDNN's {name} operator gives wrong values in torch {torch.__version__}")
