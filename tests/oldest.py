"""Print the lowest versions that pyproject.toml allows, as constraints for `make test-oldest`."""

import re
import tomllib
from pathlib import Path

# The extras that only contributors install, and RAPIDS and MLServer, which have their own targets.
_LEFT_OUT = ("dev", "test", "test-integrations", "docs", "bench", "serve")
_LEFT_OUT += ("cuda12", "cuda13", "gpu", "gpu-cuda13")
# PyPI's older torch comes only with gigabytes of CUDA libraries.
_KEPT_NEW = ("torch",)


def lowest_versions():
    text = (Path(__file__).parents[1] / "pyproject.toml").read_text()
    project = tomllib.loads(text)["project"]
    extras = project["optional-dependencies"]
    wanted = [each for name in extras if name not in _LEFT_OUT for each in extras[name]]
    bounds = (
        re.match(r"([\w-]+)(?:\[.*\])?>=([\d.]+)", each)
        for each in project["dependencies"] + wanted
    )
    return {bound[1]: bound[2] for bound in bounds if bound and bound[1] not in _KEPT_NEW}


if __name__ == "__main__":
    versions = lowest_versions()
    versions["tensorflow-cpu"] = versions["tensorflow"]
    print("\n".join(f"{name}=={version}" for name, version in versions.items()))
