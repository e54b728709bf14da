"""Flyte workflows from raw files to a trained model: on Flyte's own workers, or on SageMaker.

Flyte fixes a task's resources when it is registered, so the shape of the training task comes from
the variables NVTAB_FLYTE_NODES, NVTAB_FLYTE_NPROC and NVTAB_FLYTE_GPUS.
"""

import copy
import fcntl
import hashlib
import json
import os
import shutil
import tempfile
import uuid
from pathlib import Path
from typing import Any, NamedTuple

from nvtab import __version__, ops
from nvtab.dataset import Dataset
from nvtab.extras import needing
from nvtab.io import Shuffle
from nvtab.training import train
from nvtab.training.hyperparameters import INCIDENTAL, METRIC_OPTIONS, job_settings
from nvtab.workflow import Workflow

with needing("flyte", "nvtab.training.flyte"):
    import flytekit
    from flytekit.types.directory import FlyteDirectory
    from flytekit.types.file import FlyteFile
    from flytekitplugins.awssagemaker_training import SageMakerTrainingJobTask
    from flytekitplugins.kfpytorch import Elastic

__all__ = ["elastic_workflow", "preprocess", "sagemaker_workflow", "train_elastic"]

_SHAPE = {
    f"NVTAB_FLYTE_{name}": os.environ.get(f"NVTAB_FLYTE_{name}", default)
    for name, default in [("NODES", "1"), ("NPROC", "2"), ("GPUS", "0")]
}
_NODES, _PROCESSES, _GPUS = map(int, _SHAPE.values())


class Encoded(NamedTuple):
    train: FlyteDirectory
    valid: FlyteDirectory
    workflow: FlyteDirectory


def _new_folder() -> str:
    return tempfile.mkdtemp(dir=flytekit.current_context().working_directory)


@flytekit.task(cache=True, cache_version=__version__)
def preprocess(
    raw_train: FlyteDirectory,
    raw_valid: FlyteDirectory,
    cats: list[str],
    conts: list[str],
    labels: list[str],
) -> Encoded:
    """Fill and normalise the continuous columns, encode the categorical ones, and shuffle."""
    workflow, folder = Workflow(cat_names=cats, cont_names=conts, label_name=labels), _new_folder()
    workflow.add_cont_preprocess([ops.FillMedian(), ops.Normalize()])
    workflow.add_cat_preprocess(ops.Categorify())
    first, second = (
        Dataset(raw.download(), columns=cats + conts + labels) for raw in (raw_train, raw_valid)
    )
    workflow.apply(first, shuffle=Shuffle.FULL, output_path=f"{folder}/train")
    workflow.apply(second, record_stats=False, output_path=f"{folder}/valid")
    workflow.save(f"{folder}/workflow")
    return Encoded(*(FlyteDirectory(f"{folder}/{name}") for name in Encoded._fields))


def _downloaded_once(folder: FlyteDirectory) -> str:
    """Return an input's local path. A node's ranks all get the same one, so only one fills it."""
    if not folder.remote_source:
        return folder.download()
    whole = Path(f"{folder.path}.whole")
    with open(f"{folder.path}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not whole.exists():
            folder.download()
            whole.touch()
    return folder.path


@flytekit.task(
    task_config=Elastic(nnodes=_NODES, nproc_per_node=_PROCESSES, monitor_interval=1),
    environment=_SHAPE,
    limits=flytekit.Resources(gpu=str(_GPUS)) if _GPUS else None,
    cache=True,
    cache_version=f"{__version__} on {_NODES * _PROCESSES}",
)
def train_elastic(
    train_data: FlyteDirectory,
    valid_data: FlyteDirectory,
    workflow: FlyteDirectory,
    hyperparameters: str,
) -> FlyteFile:
    """The model folder as a `.tar.gz`, which `model_fn` opens. `hyperparameters` is JSON."""
    settings, metric_options = job_settings(hyperparameters)
    folder = f"{_new_folder()}/model"
    os.mkdir(folder)
    train(
        _downloaded_once(train_data),
        _downloaded_once(valid_data),
        folder,
        settings,
        workflow=Workflow.load(_downloaded_once(workflow)),
        checkpoint_dir=f"{folder}_checkpoints",
        **metric_options,
    )
    # Only rank 0 has written anything, and Flyte takes only its result.
    return FlyteFile(shutil.make_archive(folder, "gztar", folder))


@flytekit.workflow
def elastic_workflow(
    raw_train: FlyteDirectory,
    raw_valid: FlyteDirectory,
    cats: list[str],
    conts: list[str],
    labels: list[str],
    hyperparameters: str = "{}",
) -> FlyteFile:
    """Preprocess, and train on Flyte's workers."""
    encoded = preprocess(raw_train, raw_valid, cats, conts, labels)
    return train_elastic(encoded.train, encoded.valid, encoded.workflow, hyperparameters)


@flytekit.task(cache=True, cache_version=__version__)
def stage(folder: FlyteDirectory, s3_prefix: str) -> str:
    """A copy in S3, for SageMaker to read. Equal files get the same URL, cached or not."""
    local = folder.download()
    target = f"{s3_prefix.rstrip('/')}/inputs/{_digest_of_files(Path(local))}/"
    files = flytekit.FlyteContextManager.current_context().file_access
    files.put_data(local, target, is_multipart=True)
    return target


def _digest_of_files(folder: Path) -> str:
    digests = {}
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256")
            digests[str(path.relative_to(folder))] = digest.hexdigest()
    return _digest(digests)


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


@flytekit.task
def as_strings(hyperparameters: str) -> dict[str, str]:
    """Checked before any instance is paid for, and flat, as braces would upset the templates."""
    settings, metric_options = job_settings(hyperparameters)
    values = json.loads(settings.to_json()) | metric_options
    return {name: str(value) for name, value in values.items() if value is not None}


@flytekit.task
def checkpoints_for(
    channels: list[str],
    hyperparameters: dict[str, str],
    image: str,
    instance_type: str,
    instance_count: int,
    s3_prefix: str,
) -> str:
    """An S3 folder that jobs share only if each could resume from the other's checkpoint."""
    free = (*INCIDENTAL, *METRIC_OPTIONS)
    settings = {name: value for name, value in hyperparameters.items() if name not in free}
    run = _digest([channels, settings, image, instance_type, instance_count])
    return f"{s3_prefix.rstrip('/')}/checkpoints/{run}/"


@flytekit.task
def new_attempt() -> str:
    """A part of the job's name. Under a name that was used, Flyte would report the old job."""
    return uuid.uuid4().hex[:12]


class _TrainingJob(SageMakerTrainingJobTask):
    def get_custom(self, settings: Any) -> Any:  # the connector fills in templates in place
        return copy.deepcopy(super().get_custom(settings))


def _channel(name: str) -> dict[str, Any]:
    source = {
        "S3DataType": "S3Prefix",
        "S3Uri": f"{{inputs.{name}}}",
        "S3DataDistributionType": "FullyReplicated",
    }
    return {"ChannelName": name, "DataSource": {"S3DataSource": source}}


training_job = _TrainingJob(
    name="nvtab-sagemaker-training",
    config={
        "TrainingJobName": "nvtab-{inputs.attempt}-{idempotence_token}",
        "RoleArn": "{inputs.role_arn}",
        "AlgorithmSpecification": {
            "TrainingImage": "{inputs.image}",
            "TrainingInputMode": "File",
            "ContainerEntrypoint": ["nvtab", "train"],
        },
        "HyperParameters": "{inputs.hyperparameters}",
        "InputDataConfig": list(map(_channel, Encoded._fields)),
        "OutputDataConfig": {"S3OutputPath": "{inputs.s3_prefix}"},
        "CheckpointConfig": {"S3Uri": "{inputs.checkpoints}", "LocalPath": "/opt/ml/checkpoints"},
        "ResourceConfig": {
            "InstanceType": "{inputs.instance_type}",
            "InstanceCount": "{inputs.instance_count}",
            "VolumeSizeInGB": "{inputs.volume_size_gb}",
        },
        "StoppingCondition": {"MaxRuntimeInSeconds": "{inputs.max_seconds}"},
    },
    inputs={
        **dict.fromkeys([*Encoded._fields, "checkpoints", "s3_prefix"], str),
        **dict.fromkeys(["attempt", "role_arn", "image", "region", "instance_type"], str),
        **dict.fromkeys(["instance_count", "volume_size_gb", "max_seconds"], int),
        "hyperparameters": dict[str, str],
    },
)


@flytekit.task
def model_of(job: dict) -> str:
    return job["ModelArtifacts"]["S3ModelArtifacts"]


@flytekit.workflow
def sagemaker_workflow(
    raw_train: FlyteDirectory,
    raw_valid: FlyteDirectory,
    cats: list[str],
    conts: list[str],
    labels: list[str],
    image: str,
    role_arn: str,
    region: str,
    s3_prefix: str,
    instance_type: str = "ml.m5.xlarge",
    instance_count: int = 1,
    volume_size_gb: int = 30,
    max_seconds: int = 86_400,
    hyperparameters: str = "{}",
) -> str:
    """Preprocess, and train in a SageMaker job. It gives the S3 URL of the model's `.tar.gz`.

    Each run starts a new job, which resumes if one with the same data and settings came before.
    """
    encoded = preprocess(raw_train, raw_valid, cats, conts, labels)
    channels = {name: stage(getattr(encoded, name), s3_prefix) for name in Encoded._fields}
    settings = as_strings(hyperparameters)
    checkpoints = checkpoints_for(
        list(channels.values()), settings, image, instance_type, instance_count, s3_prefix
    )
    job = training_job(
        **channels,
        attempt=new_attempt(),
        checkpoints=checkpoints,
        hyperparameters=settings,
        image=image,
        role_arn=role_arn,
        region=region,
        s3_prefix=s3_prefix,
        instance_type=instance_type,
        instance_count=instance_count,
        volume_size_gb=volume_size_gb,
        max_seconds=max_seconds,
    )
    return model_of(job)
