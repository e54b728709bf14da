"""What one rank does: train, validate and checkpoint."""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import torch
import torch.distributed as dist

from nvtab.errors import ArgumentError, TrainingError
from nvtab.framework_utils.folder_layout import workflow_folder
from nvtab.framework_utils.torch.model_folder import default_model
from nvtab.loader.position import Position
from nvtab.loader.torch import TorchAsyncItr
from nvtab.training import artifacts, identity, metrics, ranking
from nvtab.training.hyperparameters import Hyperparameters
from nvtab.training.placement import Placement
from nvtab.training.stopping import Sigterm, Stopped, StopVote
from nvtab.training.warm_start import WarmStart
from nvtab.workflow import Workflow


@dataclass(frozen=True)
class Task:
    """All that a rank needs. It is checked, and its loaders are made, before any is started."""

    settings: Hyperparameters
    train: TorchAsyncItr
    valid: TorchAsyncItr | None
    factory: Callable[[], torch.nn.Module] | None
    loss: metrics.Loss | None
    gives_logits: bool | None
    by_key: ranking.ByKey | None
    description: Mapping[str, Any]
    fingerprint: str
    digests: identity.Digests
    workflow: Workflow | None
    init_from: str | None
    model_dir: str
    checkpoint_dir: str
    checkpoint_seconds: float
    resume: bool


def run_rank(task: Task, place: Placement, sigterm: Sigterm) -> dict[str, Any]:
    """The metrics. With several ranks, the process group must be there already."""
    with torch.random.fork_rng([place._gpu_index] if place.gpus else []):
        return _Rank(task, place, sigterm).run()


class _Rank:
    def __init__(self, task: Task, place: Placement, sigterm: Sigterm) -> None:
        self.task, self.place, self.settings = task, place, task.settings
        self.sigterm, self.is_alone = sigterm, place.world_size == 1
        self.device = torch.device("cuda", place._gpu_index) if place.gpus else torch.device("cpu")
        for loader in (each for each in (task.train, task.valid) if each is not None):
            loader._ranks, loader.device = (place.rank, place.world_size), self.device
        start = self._from_first(self._read_start())
        self.start_digest = start.digest if start else None
        self.config = start.config if start else task.description["model"]
        self.is_binary = start.is_binary if start else task.description["binary_labels"]
        self.loss = task.loss or partial(metrics.default_loss, self.is_binary)
        if isinstance(self.loss, torch.nn.Module):
            self.loss.to(self.device)
        torch.manual_seed(self.settings.seed)
        self.model = task.factory() if task.factory else default_model(self.config)
        if not isinstance(self.model, torch.nn.Module):
            raise ArgumentError(f"factory must give an nn.Module, but gave {self.model!r}.")
        if start:
            self._take_weights(start)
        self.model.to(self.device)
        parameters, rate = self.model.parameters(), self.settings.learning_rate
        if self.settings.optimizer == "adam":
            self.optimizer = torch.optim.Adam(parameters, rate)
        else:
            self.optimizer = torch.optim.SGD(parameters, rate, self.settings.momentum)
        self.epochs: list[dict[str, Any]] = []
        self.position = Position(0)  # in the epoch that follows those
        self.totals = [0.0, 0.0]  # the loss and the rows of this epoch so far, over all ranks
        self.saved_at = time.monotonic()
        self.keys: np.ndarray | None = None  # on rank 0, a number for each validation row's key

    def _read_start(self) -> WarmStart | None:
        """Only rank 0 reads the earlier model, as it alone wrote it."""
        task = self.task
        if task.init_from is None or self.place.rank != 0:
            return None
        return WarmStart.read(task.init_from, task.description, task.train.schema, task.workflow)

    def _take_weights(self, start: WarmStart) -> None:
        has_grown, has_workflow = start.load_into(self.model), self.task.workflow is not None
        is_in_place = start.where == self.task.model_dir
        if has_grown and is_in_place and start.has_workflow and not has_workflow:
            raise ArgumentError(
                f"The tables have grown, so the workflow in {start.where} would not suit the new "
                "model. Pass the extended one as workflow=."
            )
        self._log(f"starting from {start.where}")
        if start.unchecked:
            self._log(f"the ids of {start.unchecked} are not checked: both runs need a workflow")

    def run(self) -> dict[str, Any]:
        task, parallel = self.task, self.model
        self._check_hosts_agree()
        self._resume()
        if task.by_key is not None:
            self._gather_keys(task.by_key.column)
            if len(self.epochs) == self.settings.epochs:  # it may have ended without this key
                record = {name: self.epochs[-1][name] for name in ("epoch", "train_loss")}
                self.epochs[-1] = record | self._validate()
                self._log_epoch()
        if not self.is_alone:
            device_ids = [self.device.index] if self.place.gpus else None
            parallel = torch.nn.parallel.DistributedDataParallel(self.model, device_ids)
        for epoch in range(len(self.epochs), self.settings.epochs):
            self._train(parallel, epoch)
            record = {"epoch": epoch + 1, "train_loss": self.totals[0] / self.totals[1]}
            self.epochs.append(record | self._validate())
            self.position, self.totals = Position(epoch + 1), [0.0, 0.0]
            self._checkpoint()
            self._log_epoch()
        results = {**self.epochs[-1], "history": self.epochs[:-1]}
        if self.place.rank == 0:
            if task.workflow is not None:
                task.workflow.save(workflow_folder(task.model_dir))
            description = {
                **task.description,
                "model": self.config,
                "binary_labels": self.is_binary,
            }
            artifacts.save_results(task.model_dir, self.model, description, results)
        return self._from_first(results)  # so that no host ends before the model is saved

    def _train(self, parallel: torch.nn.Module, epoch: int) -> None:
        loader, ranks = self.task.train, self.place.world_size
        loader.set_epoch(epoch)
        start = self.position = loader._next_pass().start
        plan, vote = loader._plan(start), StopVote(self.sigterm, ranks, self.device)
        recent = torch.zeros(2, dtype=torch.float64, device=self.device)
        parallel.train()
        with closing(iter(loader)) as batches:  # type: ignore[type-var]
            for step, (cats, conts, labels) in enumerate(batches, start.step):
                self._seed(epoch, step)
                loss = self.loss(*metrics.paired(parallel(cats, conts), labels))
                # DDP averages over ranks, but their last batches can differ in size.
                rows = sum(next(plan.deal.sizes(rank, step, step + 1)) for rank in range(ranks))
                self.optimizer.zero_grad()
                (loss * (len(labels) * ranks / rows)).backward()
                self.optimizer.step()
                recent[0] += loss.detach() * len(labels)
                recent[1] += len(labels)
                done = step + 1
                self.position = replace(start, step=done)
                must_stop, is_last = vote.says_stop(), done == plan.steps
                if must_stop or is_last or done % self.settings.log_interval == 0:
                    self._report(recent, f"epoch {epoch + 1}, step {done} of {plan.steps}")
                    if must_stop:
                        self._stop()
                    is_due = time.monotonic() - self.saved_at >= self.task.checkpoint_seconds
                    if is_due and not is_last:
                        self._checkpoint()

    def _stop(self) -> NoReturn:
        self._checkpoint()
        # A launcher kills the other ranks once one has ended, so all wait for the checkpoint.
        self._from_first(None)
        raise Stopped(
            f"Stopped by SIGTERM after step {self.position.step} of epoch {len(self.epochs) + 1}. "
            f"Run this again to resume from the checkpoint in {self.task.checkpoint_dir}."
        )

    def _seed(self, *position: int) -> None:
        """Dropout follows from the position, so a checkpoint needs no generator's state."""
        entropy = np.random.SeedSequence([self.settings.seed, self.place.rank, *position])
        seed = int(entropy.generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self.place.gpus:
            torch.cuda.manual_seed(seed)

    def _report(self, recent: torch.Tensor, where: str) -> None:
        if not self.is_alone:
            dist.all_reduce(recent)
        loss, rows = recent.tolist()
        _check_finite(loss, f"at {where}")
        self.totals = [self.totals[0] + loss, self.totals[1] + rows]
        self._log(f"{where}, loss {loss / rows:.4f}")
        recent.zero_()

    @torch.no_grad()
    def _validate(self) -> dict[str, Any]:
        if self.task.valid is None:
            return {}
        # Batch norm's running means differ by rank, and rank 0's are the ones that are saved.
        for buffer in () if self.is_alone else self.model.buffers():
            dist.broadcast(buffer, 0)
        self.model.eval()
        loss, rows, kept = 0.0, 0, []
        vote = StopVote(self.sigterm, self.place.world_size, self.device)
        with closing(iter(self.task.valid)) as batches:  # type: ignore[type-var]
            for cats, conts, labels in batches:
                pair = metrics.paired(self.model(cats, conts), labels)
                loss, rows = loss + self.loss(*pair).item() * len(labels), rows + len(labels)
                kept.append(metrics.kept_for_scoring(*pair, self.is_binary))
                if vote.says_stop():
                    self._stop()
        shares = self._to_first((loss, rows, kept))
        if self.place.rank != 0:
            return {}
        loss, rows = (sum(share[part] for share in shares) for part in (0, 1))
        _check_finite(loss, "on the validation data")
        hits, outputs, labels = metrics.joined([batch for share in shares for batch in share[2]])
        found = metrics.scores(hits, outputs, labels, self.task.gives_logits)
        if self.task.by_key is not None and self.keys is not None and outputs is not None:
            found |= self.task.by_key.scores(self.keys, outputs, labels)
        return {"rows": rows, "loss": loss / rows, **found}

    def _gather_keys(self, column: str) -> None:
        """A key's rows may lie on any ranks. They come in the same order in each epoch."""
        assert self.task.valid is not None
        shares = self._to_first(self.task.valid._own_values(column))
        if self.place.rank == 0:
            self.keys = ranking.numbered(pa.chunked_array([p for share in shares for p in share]))

    def _check_hosts_agree(self) -> None:
        """Ranks with other rows or settings would wait for each other for ever."""
        if len(self.place.hosts) == 1:
            return
        loaders = {"training data": self.task.train, "validation data": self.task.valid}
        # Each host may hold its copy under another path, so the rows stand for the data.
        ours = self._identity() | asdict(self.settings) | {"metrics by key": self.task.by_key}
        ours |= {k: None if v is None else list(v._partitions.rows) for k, v in loaders.items()}
        every: Any = [None] * self.place.world_size
        dist.all_gather_object(every, ours)
        if others := [name for name in ours if any(each[name] != ours[name] for each in every)]:
            raise ArgumentError(
                f"The hosts differ in their {' and '.join(others)}. Give each the same arguments, "
                "and all the data in the same partitions: each rank picks its own share."
            )

    def _identity(self) -> dict[str, Any]:
        return identity.identity_of(
            self.settings, self.task.fingerprint, self.start_digest, self.model, self.config
        )

    def _checkpoint(self) -> None:
        if self.place.rank == 0:
            state = {
                "identity": self._identity(),
                "digests": self.task.digests,
                "model": self.model.state_dict(),
                "optimizer": self.optimizer.state_dict(),
                # After its last batch the loader is in the next epoch, but validation is to come.
                "loader": self.task.train._state_at(self.position),
                "epochs": self.epochs,
                "totals": self.totals,
            }
            artifacts.save_checkpoint(self.task.checkpoint_dir, state)
            self.saved_at = time.monotonic()

    def _resume(self) -> None:
        """Only rank 0 reads the checkpoint, so the hosts need share no folder."""
        folder, reads = self.task.checkpoint_dir, self.place.rank == 0 and self.task.resume
        state = artifacts.load_checkpoint(folder) if reads else None
        ours = self._identity(), self.task.digests, self.settings.epochs
        if state is not None and not identity.is_of_this_run(state, *ours, folder):
            state = None
        if (state := self._from_first(state)) is not None:
            self.model.load_state_dict(state["model"])
            self.optimizer.load_state_dict(state["optimizer"])
            self.task.train.load_state_dict(state["loader"])
            self.epochs, self.totals = state["epochs"], state["totals"]
            self.position = self.task.train._progress.upcoming()
            self._log(f"resuming after {len(self.epochs)} epochs and {self.position.step} steps")

    def _from_first(self, value: Any) -> Any:
        held = [value]
        if not self.is_alone:
            dist.broadcast_object_list(held, 0)
        return held[0]

    def _to_first(self, value: Any) -> list[Any]:
        """Return each rank's value on rank 0. What the others get means nothing."""
        every = [value] * self.place.world_size
        if not self.is_alone:
            dist.gather_object(value, every if self.place.rank == 0 else None)
        return every

    def _log_epoch(self) -> None:
        self._log(", ".join(f"{name} {_shown(value)}" for name, value in self.epochs[-1].items()))

    def _log(self, line: str) -> None:
        if self.place.rank == 0:
            print(line, flush=True)


def _shown(value: float) -> str:
    return f"{value:.4f}" if isinstance(value, float) else str(value)


def _check_finite(loss: float, where: str) -> None:
    if not math.isfinite(loss):
        raise TrainingError(
            f"The loss is {loss} {where}. Put FillMissing on the continuous columns and the labels "
            "if they hold nulls, or lower the learning rate."
        )
