"""What the tests need to start training as users do."""

import json
import os
import re
import socket
import sys
from pathlib import Path

from tests.helpers import ROOT

BIN = Path(sys.executable).parent
OFFLINE = {
    "AWS_ACCESS_KEY_ID": "fake",
    "AWS_SECRET_ACCESS_KEY": "fake",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
    "GLOO_SOCKET_IFNAME": "lo",
    "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return str(listener.getsockname()[1])


def torchrun(*arguments):
    launcher = f"--nproc-per-node 2 --master-addr 127.0.0.1 --master-port {free_port()}"
    return [BIN / "torchrun", *launcher.split(), *arguments]


def recipe(language, words, name="training"):
    """The one block of the manual's page that is in this language and has these words."""
    page = (ROOT / f"docs/{name}.md").read_text()
    blocks = re.findall(rf"^```{language}\n(.*?)^```$", page, re.MULTILINE | re.DOTALL)
    (block,) = (block for block in blocks if words in block)
    return block


def container(base, hyperparameters):
    """Lays out the folders of a SageMaker job on one host, as yet without channels."""
    for name in ("input/config", "model", "output"):
        (base / name).mkdir(parents=True)
    resources = {"hosts": ["127.0.0.1"], "current_host": "127.0.0.1"}
    (base / "input/config/resourceconfig.json").write_text(json.dumps(resources))
    (base / "input/config/hyperparameters.json").write_text(json.dumps(hyperparameters))
    return base
