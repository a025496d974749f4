import json

import pandas as pd
import pytest

import raycap
from raycap.errors import InputError

PAIRS = pd.DataFrame(
    {
        "image_id": [1, 1, 2],
        "ablation": ["text:blackout", "text:median", "text:blackout"],
        "original": ["a dog, running", "a dog, running", "NA"],
        "ablated": ["a cat, running", "", "NA"],
        "area": [0.25, 0.25, 0.5],
        "My Note": ["007", "=1+1", ""],
        "jaccard": [9, 8, 7],
    }
)
SAVED = {
    "pairs.csv": PAIRS.to_csv(index=False).encode(),
    "excel.csv": (
        "Pairs\r\n\r\n"
        + PAIRS.rename(columns={"original": "Original "}).to_csv(
            index=False, sep=";", decimal=",", lineterminator="\r\n"
        )
        + ";;;;;;\r\n"
    ).encode("utf-8-sig"),
    "pairs.jsonl": PAIRS.to_json(orient="records", lines=True).encode(),
    "pairs.parquet": PAIRS.to_parquet(),
}


@pytest.mark.parametrize("name", SAVED)
def test_pairs_keep_their_own_columns(tmp_path, name):
    (tmp_path / name).write_bytes(SAVED[name])
    raycap.score(tmp_path / name, tmp_path / "out", metrics="jaccard")
    rows = pd.read_parquet(tmp_path / "out" / "results")
    assert rows["jaccard"].tolist() == [1 / 3, 0, 1]
    assert rows["changed"].tolist() == [True, True, False]
    assert (
        rows[["area", "My Note", "input_jaccard"]].to_numpy().tolist()
        == PAIRS.iloc[:, 4:].to_numpy().tolist()
    )


def test_scoring_again_replaces_the_rows_and_counts_images_without_references(tmp_path):
    PAIRS.to_csv(tmp_path / "pairs.csv", index=False)
    (tmp_path / "refs.json").write_text(
        json.dumps({"annotations": [{"image_id": 1, "caption": "a dog running"}]})
    )
    raycap.score(tmp_path / "pairs.csv", tmp_path / "out", metrics="jaccard")
    result = raycap.score(
        tmp_path / "pairs.csv",
        tmp_path / "out",
        metrics="bleu_diff",
        captions=tmp_path / "refs.json",
    )
    assert result.rows()["bleu_diff"].fillna(-1).tolist()[1:] == [1, -1]
    assert result.summary["input_problems"] == {"captions: images with none": 1}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (PAIRS.drop(columns="ablated"), "no column 'ablated'"),
        (PAIRS.assign(ablation="x"), "image 1 with ablation x occurs more than once"),
        (PAIRS.assign(group=["B", "C", "B"]), "image 1 is in more than one group"),
        (PAIRS.assign(area=194), "share of the image"),
        (PAIRS.assign(ablation=["a", "b", ""]), "row of '2' has no ablation"),
        (PAIRS.assign(image_id=[1, 1, "Total"]), "'Total', is no image's"),
        (PAIRS.head(0), "no rows"),
    ],
)
def test_unusable_pairs_are_named(tmp_path, table, message):
    table.to_csv(tmp_path / "pairs.csv", index=False)
    with pytest.raises(InputError, match=message):
        raycap.score(tmp_path / "pairs.csv", tmp_path / "out", metrics="jaccard")
    assert not (tmp_path / "out").exists()


def test_the_2016_study(data, tmp_path):
    summary = raycap.score(
        data / "study-2016" / "text_pairs.csv.gz", tmp_path, metrics="jaccard"
    ).summary
    means = {
        (c["group"], c["ablation"]): c["metrics"]["jaccard"]["mean"] for c in summary["results"]
    }
    cells = [(group, f"text:{fill}") for group in "BC" for fill in ("blackout", "median")]
    assert [means[cell] for cell in cells] == pytest.approx(
        [0.8097, 0.9139, 0.6733, 0.8529], abs=0.001
    )
    supported = {v["name"]: v for v in summary["verdicts"] if v["verdict"] == "supported"}
    assert set(supported) == {"c_over_b", "blackout_over_median"}
    assert "Unadjusted" in supported["c_over_b"]["notes"][0]
    assert summary["images"]["with_differing_originals"] == 591


def test_a_table_of_errors_alone_still_gets_its_report(tmp_path):
    PAIRS.assign(status="error", reason="lost").to_csv(tmp_path / "pairs.csv", index=False)
    result = raycap.score(tmp_path / "pairs.csv", tmp_path / "out", metrics="jaccard")
    assert (result.summary["results"], result.summary["images"]["failed"]) == ([], 2)
    assert "lost" in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.parametrize("sizes", [(1, 1), (1, 2, 30), (9, 10, 11)])
def test_slices_of_any_size_give_a_summary(sizes, tmp_path):
    groups = [f"g{place}" for place, size in enumerate(sizes) for _ in range(size)]
    said = [f"a {'cat' if n % 3 else 'dog'}" for n in range(len(groups))]
    pairs = {"image_id": range(len(groups)), "group": groups, "original": "a dog", "ablated": said}
    pd.DataFrame(pairs).to_csv(tmp_path / "pairs.csv", index=False)
    run = raycap.score(tmp_path / "pairs.csv", tmp_path / "out", metrics="jaccard")
    (found,) = raycap.write_report(run.out, by="group").summary["slices"]
    assert tuple(one["images"] for one in found["slices"]) == sizes
    assert len(found["result_tests"]) == {(1, 1): 0, (1, 2, 30): 1, (9, 10, 11): 2}[sizes]
    assert all(0 <= test["p"] <= test["p_adjusted"] <= 1 for test in found["result_tests"])
