"""One optimisation step of one role. It never synchronises with the device, so a CUDA graph can capture it."""

from collections.abc import Callable

import torch
from accelerate import Accelerator
from torch import Tensor
from torch.optim import Optimizer

from undome_models.network.cuda_graph import CudaGraph
from undome_models.training.stage import Losses, Stage


def _get_gradient(parameter: Tensor) -> Tensor:
    """Zero where this step's losses did not reach."""
    if parameter.grad is None:
        parameter.grad = torch.zeros_like(parameter)
    return parameter.grad


class Stepper:
    def __init__(self, stage: Stage, role: str, optimisers: list[Optimizer], accelerator: Accelerator) -> None:
        self._stage = stage
        self._role = role
        self._accelerator = accelerator
        self._optimisers = [accelerator.prepare_optimizer(optimiser) for optimiser in optimisers]
        self._learning_rate = torch.zeros((), device=accelerator.device)
        self._is_captured = stage.is_capturable and accelerator.device.type == "cuda" and accelerator.num_processes == 1
        self._step_function: Callable[[], Losses] | None = None

    def __call__(self, learning_rate: float) -> Losses:
        self._learning_rate.fill_(learning_rate)
        if self._step_function is None:  # not sooner: resuming replaces the groups
            for group in self._get_parameter_groups():
                group["lr"] = self._learning_rate
            self._step_function = self._capture_step() if self._is_captured else self._run_step
        return self._step_function()

    def _capture_step(self) -> Callable[[], Losses]:
        torch.backends.cudnn.benchmark = True
        return CudaGraph(self._run_step)

    def _get_parameter_groups(self) -> list[dict]:
        return [group for optimiser in self._optimisers for group in optimiser.param_groups]

    def _run_step(self) -> Losses:
        parameters = [parameter for group in self._get_parameter_groups() for parameter in group["params"]]
        with torch.no_grad():
            batch = self._stage.draw_batch()
        losses = self._stage(self._role, batch)
        self._accelerator.backward(sum(losses.values()), inputs=parameters)
        gradients = list(map(_get_gradient, parameters))
        if self._accelerator.num_processes > 1:
            self._average_over_processes(gradients)
        torch.nn.utils.clip_grad_norm_(parameters, self._stage.max_gradient_norm, foreach=True)
        for gradient in gradients:  # one bad batch must not cost hours of training
            gradient.nan_to_num_(0, 0, 0)
        for optimiser in self._optimisers:
            optimiser.step()
            optimiser.zero_grad()
        return {name: loss.detach() for name, loss in losses.items()}

    def _average_over_processes(self, gradients: list[Tensor]) -> None:
        """DistributedDataParallel requires one backward pass for each forward one, which critics violate."""
        mean = self._accelerator.reduce(torch.cat([gradient.flatten() for gradient in gradients]), "mean")
        for gradient, mean_gradient in zip(
            gradients, mean.split([gradient.numel() for gradient in gradients]), strict=True
        ):
            gradient.copy_(mean_gradient.view(gradient.shape))
