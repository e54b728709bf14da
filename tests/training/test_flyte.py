"""The Flyte workflows, run locally against moto."""

import json
import os
import subprocess
import sys
import tarfile
from types import SimpleNamespace

import boto3
import pytest
import s3fs

from nvtab.cli import main
from nvtab.training import model_fn
from tests.helpers import ROOT
from tests.training.launching import OFFLINE, container
from tests.training.models import raw_clicks


@pytest.fixture(scope="module")
def flown(s3, tmp_path_factory):
    """What `flyte_run` printed and gave, with the SageMaker job of each of its runs."""
    folder = tmp_path_factory.mktemp("flyte")
    for name, rows in (("train", 1001), ("valid", 333)):
        (folder / "raw" / name).mkdir(parents=True)
        raw_clicks(rows, rows).to_csv(folder / "raw" / name / "rows.csv", index=False)
    endpoint = s3["client_kwargs"]["endpoint_url"]
    local = {"AWS_ENDPOINT_URL": endpoint, "FLYTE_AWS_ENDPOINT": endpoint}
    local |= {"PET_RDZV_ENDPOINT": "127.0.0.1:0", "TMPDIR": str(folder), "PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-m", "tests.training.flyte_run"]
    printed = subprocess.check_output(
        command, env={**os.environ, **OFFLINE, **local}, cwd=folder, text=True, timeout=200
    )
    found = json.loads(printed.splitlines()[-1])
    sagemaker = boto3.client("sagemaker", **s3["client_kwargs"])
    by_model = {}
    for summary in sagemaker.list_training_jobs()["TrainingJobSummaries"]:
        job = sagemaker.describe_training_job(TrainingJobName=summary["TrainingJobName"])
        by_model[job["ModelArtifacts"]["S3ModelArtifacts"]] = job
    jobs = {name: by_model[url] for name, url in found["urls"].items()}
    return SimpleNamespace(printed=printed, jobs=jobs, **found)


def test_the_manuals_script_trains_on_two_ranks_and_a_second_run_is_cached(flown):
    assert flown.printed.count("epoch 2, step 16 of 16") == 2, "once for it, and once from S3"
    assert model_fn(flown.from_recipe).num_continuous == 1


def test_two_ranks_train_on_inputs_in_s3(flown):
    assert flown.printed.count("epoch 3, step 16 of 16") == 1
    with tarfile.open(flown.from_s3) as archive:
        metrics = json.load(archive.extractfile("./metrics.json"))
    assert metrics["auc"] > 0.8 and metrics["rows"] == 333


def test_each_run_submits_a_new_job(flown):
    assert len({job["TrainingJobName"] for job in flown.jobs.values()}) == 6
    sizes = {"InstanceType": "ml.g5.xlarge", "VolumeSizeInGB": 50}
    assert flown.jobs["first"]["ResourceConfig"] == {**sizes, "InstanceCount": 2}
    assert flown.jobs["more instances"]["ResourceConfig"] == {**sizes, "InstanceCount": 3}
    settings = flown.jobs["first"]["HyperParameters"]
    assert settings.items() >= {("epochs", "3"), ("learning_rate", "0.005")}


def test_a_job_resumes_only_after_one_with_the_same_data_and_settings(
    flown, s3, tmp_path, monkeypatch, capsys
):
    """moto runs no container, so this does SageMaker's part: it copies files in and out."""
    fs, resumed = s3fs.S3FileSystem(**s3, use_listings_cache=False), []
    for name, job in flown.jobs.items():
        base = container(tmp_path / name, job["HyperParameters"])
        for channel in job["InputDataConfig"]:
            source = channel["DataSource"]["S3DataSource"]["S3Uri"]
            fs.get(source, f"{base}/input/data/{channel['ChannelName']}/", recursive=True)
        kept = job["CheckpointConfig"]["S3Uri"]
        checkpoints = base / job["CheckpointConfig"]["LocalPath"].removeprefix("/opt/ml/")
        checkpoints.mkdir()
        if fs.exists(kept):
            fs.get(kept, f"{checkpoints}/", recursive=True)
        program, *arguments = job["AlgorithmSpecification"]["ContainerEntrypoint"]
        monkeypatch.setenv("SAGEMAKER_BASE_DIR", str(base))
        assert program == "nvtab" and main([*arguments, "train"]) == 0
        fs.put(f"{checkpoints}/", kept, recursive=True)

        assert json.loads((base / "model/metrics.json").read_text())["rows"] == 333
        assert (base / "model/workflow/workflow.json").exists()
        if "resuming after 3 epochs" in capsys.readouterr().out:
            resumed.append(name)
    assert resumed == ["again", "longer and uncached"]
