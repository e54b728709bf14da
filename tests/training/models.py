"""Models and data that the ranks' own processes import."""

import os
import signal
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import nn

import nvtab as nvt


def raw_clicks(rows, seed):
    random = np.random.default_rng(seed)
    item, price = random.integers(0, 20, rows), random.normal(size=rows)
    clicked = (item % 2 * 2 - 1 + price + random.normal(size=rows) > 0).astype("int8")
    return pd.DataFrame({"item": item * 7, "price": price, "clicked": clicked})


def encoded_clicks(folder):
    workflow = nvt.Workflow(cat_names=["item"], cont_names=["price"], label_name=["clicked"])
    workflow.add_cat_preprocess(nvt.ops.Categorify())
    workflow.apply(nvt.Dataset(raw_clicks(1001, 0)), output_path=folder / "train", output_files=3)
    workflow.apply(raw_clicks(333, 1), record_stats=False, output_path=folder / "valid")
    return workflow


class Plain(nn.Module):
    """No batch norm or dropout. With a folder, each rank leaves its last weights there."""

    def __init__(self, folder=None):
        super().__init__()
        self.table, self.head, self.folder = nn.Embedding(23, 3), nn.Linear(4, 1), folder

    def forward(self, cats, conts):
        if self.folder and not self.training:
            torch.save(self.state_dict(), f"{self.folder}/{torch.distributed.get_rank()}.pt")
        return self.head(torch.cat([self.table(cats[:, 0]), conts], 1).tanh())


class Fragile(Plain):
    """With dropout and batch norm. Rank 1 fails at its 21st step, as the trigger's text says."""

    def __init__(self, trigger):
        super().__init__()
        self.noise = nn.Sequential(nn.BatchNorm1d(1), nn.Dropout(0.3))
        self.trigger, self.steps = Path(trigger), 0

    def forward(self, cats, conts):
        self.steps += self.training
        if self.steps == 21 and torch.distributed.get_rank() == 1 and self.trigger.exists():
            if self.trigger.read_text() == "die":
                os.kill(os.getpid(), signal.SIGKILL)
            elif self.trigger.read_text() == "evict the launcher":
                os.kill(os.getppid(), signal.SIGTERM)
                time.sleep(0.5)  # for it to pass the signal on
            else:
                raise ZeroDivisionError("the model's own error")
        return super().forward(cats, self.noise(conts))


class Evicted(Plain):
    """With dropout and batch norm. Its process gets SIGTERM in the given call, if any."""

    def __init__(self, at_call=None):
        super().__init__()
        self.noise = nn.Sequential(nn.BatchNorm1d(1), nn.Dropout(0.3))
        self.at_call, self.calls = at_call, 0

    def forward(self, cats, conts):
        self.calls += 1
        if self.calls == self.at_call:
            os.kill(os.getpid(), signal.SIGTERM)
        return super().forward(cats, self.noise(conts))


class Witness(nn.Module):
    """Has a weight for each row, and notes each step's rows. Rank 1 is killed at `dies_at`."""

    def __init__(self, rows, folder, dies_at=None):
        super().__init__()
        self.weights = nn.Parameter(torch.zeros(rows))
        self.folder, self.dies_at, self.steps = folder, dies_at, 0

    def forward(self, cats, conts):
        rank = torch.distributed.get_rank() if torch.distributed.is_initialized() else 0
        self.steps += 1
        if self.steps == self.dies_at and rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        with open(self.folder / f"{rank}.jsonl", "a") as notes:
            print(cats[:, 0].tolist(), file=notes)
        return self.weights[cats[:, 0]]


def mean_output(output, labels):
    return output.mean()


class Digits(nn.Module):
    def __init__(self):
        super().__init__()
        convolutions = [nn.Conv2d(1, 16, 3), nn.ReLU(), nn.Conv2d(16, 32, 3), nn.ReLU()]
        self.layers = nn.Sequential(*convolutions, nn.Flatten(), nn.Linear(512, 10))

    def forward(self, cats, pixels):
        return self.layers(pixels.view(-1, 1, 8, 8) / 16)


def padded_sessions():
    frame = pd.DataFrame({"items": [list(range(n % 5 + 1)) for n in range(40)], "y": [0, 1] * 20})
    items = ["items"] >> nvt.ops.Categorify() >> nvt.ops.ListSlice(6, pad=True)
    node = items + (["y"] >> nvt.ops.AddTags(nvt.Tags.TARGET))
    return nvt.Workflow(node).fit_transform(nvt.Dataset(frame, npartitions=1))
