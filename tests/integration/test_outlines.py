from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq

import raycap
from raycap.runs.folder import RunFolder
from tests.support.helpers import (
    photo,
    run_trivial,
    stored_rows,
    turned,
    write_dataset,
)


def boxes_for(ids):
    def edit(documents):
        for note in documents["instances"]["annotations"]:
            if note["image_id"] in ids:
                del note["segmentation"]
                note["bbox"] = [40, 20, 40, 40]

    return edit


def test_rows_from_boxes_are_never_pooled_with_rows_from_masks(tmp_path, no_ray):
    only = {"ablations": "background:blackout", "controls": False}
    mixed = run_trivial(write_dataset(tmp_path / "mixed", 12, boxes_for({1})) | only)
    assert mixed.rows().set_index("image_id")["from_box"].loc[lambda b: b].index.tolist() == ["1"]
    cells = {c["ablation"]: c["n"] for c in mixed.summary["results"] if c["group"] == "all"}
    assert cells == {"background:blackout": 11, "background:blackout (boxes)": 1}

    boxes = run_trivial(write_dataset(tmp_path / "boxes", 12, boxes_for(range(13))) | only)
    assert (boxes.summary["object_shape"], boxes.summary["rows"]["ok"]) == ("boxes", 12)
    assert "A box keeps some background" in Path(boxes.report).read_text()
    measures = raycap.compare(mixed.out, boxes.out).summary["measures"]
    assert not any("background" in measure["name"] for measure in measures)


def test_only_the_images_that_exif_concerns_are_counted_and_made_again(tmp_path, no_ray):
    options = write_dataset(tmp_path, 3) | {"ablations": "background:blackout", "controls": False}
    Path(options["images"], "000000000002.png").write_bytes(turned(photo(2)[::-1, ::-1], 3))
    calm = write_dataset(tmp_path / "calm", 3) | {k: options[k] for k in ("ablations", "controls")}
    expected = stored_rows(run_trivial(calm).out)["ablated"]

    def rows_after(**more):
        result = run_trivial(options, **more)
        counts = RunFolder(result.out).record()["rows"]
        same = stored_rows(result.out)["ablated"] == expected
        return same.tolist(), counts["made"], result.summary["images"]["assumed_upright"]

    assert rows_after(exif="stored") == ([True, False, True], 3, 0)
    for shard in Path(options["out"], "results").iterdir():  # as format version 1 may have them
        pq.write_table(pq.read_table(shard).drop_columns(["orientation", "from_box"]), shard)
    assert rows_after() == ([True] * 3, 1, 1)
    assert "add --exif stored" in Path(options["out"], "report.html").read_text()
    assert rows_after(exif="stored") == ([True, False, True], 0, 0)
    assert rows_after(exif="upright") == ([True] * 3, 0, 0)
    assert pd.read_parquet(f"{options['out']}/results")["orientation"].notna().all()
