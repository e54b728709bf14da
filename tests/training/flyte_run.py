"""Runs the Flyte workflows on the raw files in this folder, and prints what they gave."""

import json
import os

from tests.training.launching import recipe

SETTINGS = {"epochs": 3, "batch_size": 32, "learning_rate": 0.005}


def main():
    from flytekit.core import local_cache
    from flytekit.types.directory import FlyteDirectory

    local_cache.CACHE_LOCATION = os.path.abspath("cache")
    from nvtab.training.flyte import preprocess, sagemaker_workflow, stage, train_elastic

    page = {"__name__": "__main__"}
    for _ in range(2):
        exec(recipe("py", "elastic_workflow("), page)

    inputs = {f"raw_{name}": FlyteDirectory(f"raw/{name}") for name in ("train", "valid")}
    inputs |= {"cats": ["item"], "conts": ["price"], "labels": ["clicked"]}
    # On a cluster, a task's inputs lie in S3.
    remote = [FlyteDirectory(stage(each, "s3://data/flyte")) for each in preprocess(**inputs)]
    from_s3 = train_elastic(*remote, json.dumps(SETTINGS))

    inputs |= {"hyperparameters": json.dumps(SETTINGS)}
    inputs |= {"image": "nvtab:test", "role_arn": "arn:aws:iam::123456789012:role/training"}
    inputs |= {"region": "us-east-1", "s3_prefix": "s3://data/run", "instance_count": 2}
    inputs |= {"instance_type": "ml.g5.xlarge", "volume_size_gb": 50}
    changes = {
        "first": {},
        "again": {},
        # Flyte copies a bare local path to a new place each time, and so misses its cache.
        "longer and uncached": {"raw_train": "raw/train", "max_seconds": 100_000},
        "more instances": {"instance_count": 3},
        "fewer epochs": {"hyperparameters": json.dumps(SETTINGS | {"epochs": 1})},
        "other data": {"raw_train": inputs["raw_valid"]},
    }
    urls = {name: sagemaker_workflow(**inputs | change) for name, change in changes.items()}
    models = {"from_recipe": page["archive"].path, "from_s3": from_s3.path}
    print("\n" + json.dumps({**models, "urls": urls}))


if __name__ == "__main__":
    main()
