"""Whole scripts in the manner of NVTabular's examples, checked against pandas."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.metrics.pairwise import paired_cosine_distances

import nvtab as nvt
from nvtab.errors import NvtabWarning
from tests.helpers import assert_close, documented_hash, movielens, pandas_ids, values


@pytest.fixture
def run_script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(name):
        """Run it as a notebook would, and return its variables."""
        path, variables = Path(__file__).parent / "scripts" / f"{name}.py", {"__name__": "__main__"}
        exec(compile(path.read_text(), path, "exec"), variables)
        return variables

    return run


def test_movielens(run_script):
    pytest.importorskip("torch")
    ratings = movielens().sample(6000, random_state=0)
    movies = ratings[["movieId", "genres"]].drop_duplicates("movieId")
    movies.assign(genres=movies["genres"].str.split("|")).to_parquet("movies.parquet", index=False)
    train, valid = ratings[:5000], ratings[5000:]
    Path("raw").mkdir()
    for name, part in (("train", train), ("valid", valid)):
        part = part[["userId", "movieId", "rating"]]
        part.to_parquet(f"raw/{name}.parquet", index=False, row_group_size=700)

    with pytest.warns(NvtabWarning, match="named 'userId', 'movieId', 'genres'"):
        script = run_script("movielens")

    written = values(nvt.Dataset("valid"))
    genres = train["genres"].str.split("|").explode()
    for name in ("userId", "movieId"):
        assert written[name] == pandas_ids(train[name], valid[name])
        assert script["single_hot"][name][0] == train[name].nunique() + 3
    assert written["genres"][:50] == [pandas_ids(genres, g.split("|")) for g in valid.genres[:50]]
    assert written["rating"] == (valid["rating"] > 3).tolist()
    assert script["item_column"].int_domain.max == train["movieId"].nunique() + 2
    assert "JoinExternal" in script["drawing"]._repr_html_()
    assert script["losses"][-1] < script["losses"][0]


def test_rossmann(run_script):
    pytest.importorskip("keras")
    rng, rows = np.random.default_rng(0), 1200
    days = pd.DataFrame(
        {
            "Store": rng.integers(1, 20, rows),
            "DayOfWeek": rng.integers(1, 8, rows),
            "StateHoliday": rng.choice(["a", "b", "0", None], rows),
            "CompetitionDistance": np.where(
                rng.random(rows) < 0.1, np.nan, rng.gamma(2, 900, rows)
            ),
            "Promo": rng.integers(0, 2, rows),
            "Customers": 1,
        }
    )
    days["Sales"] = 300 * days["Store"] * (1 + days["Promo"])
    train, valid = days[:1000], days[1000:]
    train.to_csv("train.csv", index=False)
    valid.to_csv("valid.csv", index=False)

    script = run_script("rossmann")

    written, distance = nvt.Dataset("valid").compute(), train["CompetitionDistance"]
    assert list(written) == script["planned"] == list(days.drop(columns="Customers"))
    holidays = (part["StateHoliday"].fillna("0") for part in (train, valid))
    assert written["StateHoliday"].tolist() == pandas_ids(*holidays)
    centred = valid["CompetitionDistance"].fillna(0) - distance.fillna(0).mean()
    assert_close(written["CompetitionDistance"], centred / distance.fillna(0).std())
    assert_close(written["Sales"], np.log1p(valid["Sales"]))
    found = script["summary"].output["CompetitionDistance"]
    assert found["per_nan"] == pytest.approx(100 * distance.isna().mean())
    assert script["sizes"] == {"DayOfWeek": (10, 16), "StateHoliday": (6, 16), "Store": (22, 16)}
    losses = script["history"].history["val_loss"]
    assert len(losses) == 3
    assert losses[-1] < losses[0]


def test_outbrain(run_script):
    rng, rows = np.random.default_rng(0), 600
    topics = rng.random((12, 5)).round() + np.eye(12, 5)[rng.integers(0, 5, 12)]
    scipy.sparse.save_npz("topics.npz", scipy.sparse.csr_matrix(topics))
    shown = pd.Timestamp("2016-06-14") + pd.to_timedelta(rng.integers(0, 14, rows), "D")
    clicks = pd.DataFrame(
        {
            "ad": rng.integers(0, 8, rows),
            "page": rng.integers(0, 12, rows),
            "ad_page": rng.integers(0, 12, rows),
            "geo": rng.choice(["NO>12", "NO>03", "IT>07", None], rows),
            "shown": shown,
            "published": shown - pd.to_timedelta(rng.choice([-2, 0, 5, 90, np.nan], rows), "D"),
            "clicked": rng.integers(0, 2, rows),
        }
    )
    nvt.Dataset(clicks, npartitions=3).to_parquet("clicks")

    script = run_script("outbrain")

    made = script["result"].reset_index(drop=True)
    lands = clicks["geo"].str[:2].fillna("0")
    assert made["geo_land"].tolist() == [documented_hash(land) % 50 for land in lands]
    assert script["served"]["geo_land"] == documented_hash("NO") % 50
    ages = (clicks["shown"] - clicks["published"]).dt.days.fillna(0).clip(0)
    assert made["published_days"].equals(ages.astype("int32"))
    assert_close(made["ad_count"], np.log1p(clicks.groupby("ad")["ad"].transform("size")))
    pairs = topics[clicks["page"]], topics[clicks["ad_page"]]
    assert_close(made["page_ad_page_sim"], 1 - paired_cosine_distances(*pairs))
    for fold, own in clicks.groupby(made["__fold__"]):
        rest = clicks[made["__fold__"] != fold]
        totals = rest.groupby("ad")["clicked"].agg(["sum", "count"])
        rates = (totals["sum"] + 10 * rest["clicked"].mean()) / (totals["count"] + 10)
        assert_close(made.loc[own.index, "TE_ad_clicked"], own["ad"].map(rates))
    numbers = ["TE_ad+page_clicked", "TE_ad_clicked", "__fold__", "ad_count", "page_ad_page_sim"]
    np.testing.assert_array_equal(np.load("numbers.npy"), made[numbers].to_numpy("float64"))
