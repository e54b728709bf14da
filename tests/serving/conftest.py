from types import SimpleNamespace

import pytest

from tests.serving import scoring


@pytest.fixture(scope="session")
def ratings(tmp_path_factory):
    """The default model on MovieLens, later rows, and the scores that those get offline."""
    folder, (past, rows) = tmp_path_factory.mktemp("ratings"), scoring.ratings()
    workflow = scoring.trained(folder, scoring.ratings_graph(), past)
    scores = scoring.offline(folder, workflow, rows).sigmoid().numpy()
    assert scores.std() > 0.05
    return SimpleNamespace(folder=folder, workflow=workflow, past=past, rows=rows, scores=scores)


@pytest.fixture(scope="session")
def baskets(tmp_path_factory):
    """The same for a model of classes from a factory, on every form of column."""
    folder, factory = tmp_path_factory.mktemp("baskets"), scoring.Baskets
    workflow = scoring.trained(folder, scoring.basket_graph(), scoring.baskets(), factory=factory)
    rows = scoring.baskets(seed=2)
    scores = scoring.offline(folder, workflow, rows, factory).softmax(1).numpy()
    assert scores.std(0).min() > 0.01
    return SimpleNamespace(folder=folder, rows=rows, scores=scores)
