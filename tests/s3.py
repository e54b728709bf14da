"""S3 on loopback, from moto."""

import logging
import os
import urllib.request

import pytest


@pytest.fixture(scope="module")
def s3():
    """The storage options for a bucket `data` on a moto server on loopback."""
    pytest.importorskip("moto")  # which the environment of `make test-rapids` lacks
    import boto3
    import s3fs
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server.start()
    endpoint = {
        "endpoint_url": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "region_name": "us-east-1",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in environment(endpoint["endpoint_url"]).items():
            patch.setenv(name, value)
        boto3.client("s3", **endpoint).create_bucket(Bucket="data")
        s3fs.S3FileSystem.clear_instance_cache()  # one from before would know another port
        yield {"key": "fake", "secret": "fake", "client_kwargs": endpoint}
        urllib.request.urlopen(f"{endpoint['endpoint_url']}/moto-api/reset", b"").close()
    server.stop()


def environment(endpoint):
    """Even a call that forgot its storage options stays on loopback."""
    return {
        "AWS_ACCESS_KEY_ID": "fake",
        "AWS_SECRET_ACCESS_KEY": "fake",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": "127.0.0.1",
    }
