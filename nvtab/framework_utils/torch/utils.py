"""One epoch of training or evaluation."""

from collections.abc import Callable, Iterable
from typing import Any

import torch

from nvtab.errors import ArgumentError
from nvtab.loader.trees import map_arrays

__all__ = ["process_epoch"]


def process_epoch(
    dataloader: Iterable[Any],
    model: torch.nn.Module,
    train: bool = False,
    optimizer: torch.optim.Optimizer | None = None,
    loss_func: Callable[[torch.Tensor, torch.Tensor], torch.Tensor] | None = None,
    transform: Callable[[Any], Any] | None = None,
    amp: bool = False,
    device: Any = None,
) -> tuple[float, torch.Tensor, torch.Tensor]:
    """The mean loss over all rows, with every prediction and label, on the host.

    Args:
        dataloader: Yields the model's arguments followed by the labels.
        model: It is put in training or evaluation mode.
        train: Whether to step the optimizer after each batch.
        optimizer: Needed for training.
        loss_func: Gives a batch's mean loss; by default the squared error.
        transform: Changes each batch first.
        amp: Run the model in bfloat16 where that is safe.
        device: Where to put the batches; by default where the model is.
    """
    if train and optimizer is None:
        raise ArgumentError("process_epoch needs an optimizer to train.")
    loss_func = loss_func or torch.nn.functional.mse_loss
    own = next((parameter.device for parameter in model.parameters()), "cpu")
    device = torch.device(own if device is None else device)
    model.train(train)
    total, predicted, expected = torch.zeros((), device=device), [], []
    for batch in dataloader:
        batch = transform(batch) if transform else batch
        *inputs, labels = map_arrays(lambda tensor: tensor.to(device), batch)
        if labels is None:
            raise ArgumentError("process_epoch needs labels, but the loader gives none.")
        with torch.set_grad_enabled(train):
            with torch.autocast(device.type, torch.bfloat16, enabled=amp):
                output = model(*inputs)
            output = aligned(output.float() if amp else output, labels)
            loss = loss_func(output, labels)
        if train and optimizer is not None:
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        total = total + loss.detach().double() * len(labels)
        predicted.append(output.detach().cpu())
        expected.append(labels.to("cpu", copy=True))  # a view would keep its whole chunk alive
    if not expected:
        raise ArgumentError("The loader gave no batches.")
    return total.item() / sum(map(len, expected)), torch.cat(predicted), torch.cat(expected)


def aligned(output: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """`[B, 1]` against `[B]` would broadcast to `[B, B]`, and give a wrong loss."""
    return output.reshape(labels.shape) if output.numel() == labels.numel() else output
