"""One rank of a DDP run over the files in a folder. It prints what it saw and learnt."""

import json
import sys

import torch

import nvtab as nvt
from nvtab.loader.torch import TorchAsyncItr


def main(folder, rank):
    torch.distributed.init_process_group("gloo", f"file://{folder}/_group", rank=rank, world_size=2)
    loader = TorchAsyncItr(
        nvt.Dataset(folder, part_size=6000), ["row"], ["pair"], ["half"], 16, True
    )
    model = torch.nn.Sequential(torch.nn.BatchNorm1d(2), torch.nn.Linear(2, 1))
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    optimizer, epochs = torch.optim.SGD(model.parameters(), 1e-4), []
    for _ in range(2):
        epochs.append([])
        for rows, pairs, halves in loader:
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(parallel(pairs)[:, 0], halves).backward()
            optimizer.step()
            epochs[-1].append(rows[:, 0].tolist())
    print(json.dumps({"epochs": epochs, "weights": model[1].weight.tolist()}), flush=True)
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
