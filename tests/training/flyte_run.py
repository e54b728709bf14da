"""Runs both Flyte workflows on the raw files in a folder, and prints what they gave."""

import json
import sys


def main(folder):
    from flytekit.core import local_cache
    from flytekit.types.directory import FlyteDirectory

    local_cache.CACHE_LOCATION = f"{folder}/cache"
    from nvtab.training.flyte import elastic_workflow, sagemaker_workflow

    # Flyte would copy a bare local path to a new place each time, and so miss its cache.
    inputs = {name: FlyteDirectory(f"{folder}/{name}") for name in ("raw_train", "raw_valid")}
    inputs |= {"cats": ["item"], "conts": ["price"], "labels": ["clicked"]}
    inputs |= {"hyperparameters": '{"epochs": 3, "batch_size": 32, "learning_rate": 0.005}'}
    models = [elastic_workflow(**inputs).path for _ in range(2)]
    account = {"image": "nvtab:test", "role_arn": "arn:aws:iam::123456789012:role/training"}
    account |= {"region": "us-east-1", "s3_prefix": "s3://models/run"}
    sizes = {"instance_type": "ml.g5.xlarge", "volume_size_gb": 50}
    urls = [sagemaker_workflow(**inputs, **account, **sizes, instance_count=n) for n in (2, 3)]
    print("\n" + json.dumps({"models": models, "urls": urls}))


if __name__ == "__main__":
    main(sys.argv[1])
