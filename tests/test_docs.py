"""The code of each page and notebook runs in an empty folder; the recipe matches the package."""

import re
import sys
import tomllib
import types

import nbformat
import pytest
import yaml
from nbclient import NotebookClient

import nvtab
from tests.helpers import ROOT

BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = [
    p for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(p.read_text())
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", module)
    text = page.read_text()
    for block in BLOCK.finditer(text):
        lines_above = "\n" * text.count("\n", 0, block.start(1))
        exec(compile(lines_above + block[1], str(page), "exec"), vars(module))


@pytest.mark.parametrize("path", sorted(ROOT.glob("docs/examples/*.ipynb")), ids=lambda p: p.name)
def test_a_notebook_is_stored_without_outputs_and_runs(path, tmp_path, monkeypatch):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    # A kernel of the user's own could be another Python.
    for variable in ("JUPYTER_DATA_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(variable, str(tmp_path / variable))
    NotebookClient(notebook, timeout=200).execute(cwd=tmp_path)


def test_the_conda_recipe_has_the_packages_version_and_dependencies():
    recipe = yaml.safe_load((ROOT / "conda/recipe.yaml").read_text())
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    needed = [each.replace("dask[dataframe]", "dask-core") for each in project["dependencies"]]
    listed = [each.replace(" ", "") for each in recipe["requirements"]["run"]]
    assert listed == [f"python{project['requires-python']}", *needed]
    assert recipe["context"]["version"] == nvtab.__version__
