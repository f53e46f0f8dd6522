"""Muon (Jordan et al., 2024) for convolutions, which PyTorch's own version does not support."""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor, nn

MOMENTUM = 0.93
WEIGHT_DECAY = 0.05
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)


def _orthogonalise_matrices(matrices: Tensor) -> Tensor:
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalise_matrices(matrices.mT).mT
    a, b, c = NEWTON_SCHULZ
    result = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    if result.is_cuda:  # most CPUs have to emulate bf16, which is ten times slower than fp32
        result = result.bfloat16()
    for _ in range(5):
        gram = result @ result.mT
        result = torch.baddbmm(result, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), result, beta=a)
    return result


class Muon(torch.optim.Optimizer):
    """Kernels of one shape are updated as one batch."""

    def __init__(self, kernels: Iterable[Tensor]) -> None:
        by_shape = defaultdict(list)
        for kernel in kernels:
            by_shape[kernel.shape].append(kernel)
        super().__init__([{"params": same_shape_kernels} for same_shape_kernels in by_shape.values()], {"lr": 0.0})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            kernels = group["params"]
            # Channels last, as the kernels are stored, so that flattening copies nothing.
            gradients = torch.stack([kernel.grad.permute(0, 2, 3, 1) for kernel in kernels])
            flat = gradients.flatten(2)
            state = self.state[kernels[0]]
            if not state:
                state["momentum"] = torch.zeros_like(flat)
            direction = _orthogonalise_matrices(flat.lerp(state["momentum"].lerp_(flat, 1 - MOMENTUM), MOMENTUM))
            # Scaled to the size of an Adam step, so that both take one learning rate.
            updates = direction.float() * (group["lr"] * (0.2 * max(flat.shape[1:]) ** 0.5))
            torch._foreach_mul_(kernels, 1 - group["lr"] * WEIGHT_DECAY)
            torch._foreach_sub_(kernels, updates.reshape(gradients.shape).permute(0, 1, 4, 2, 3).unbind())


def create_muon_and_adam(network: nn.Module) -> list[torch.optim.Optimizer]:
    """Muon for the hidden convolutions, and Adam for the outputs, gates, norms and biases."""
    kernels = [layer.weight for layer in network.modules() if isinstance(layer, nn.Conv2d) and layer.bias is None]
    other_parameters = [
        parameter for parameter in network.parameters() if all(parameter is not kernel for kernel in kernels)
    ]
    adam = torch.optim.AdamW(
        other_parameters, betas=(0.9, 0.98), weight_decay=0.01, fused=True, capturable=other_parameters[0].is_cuda
    )
    return [Muon(kernels), adam]
