import json
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from skimage import data as photos

import raycap
from raycap.captioners.kinds import resolve_local
from raycap.captioners.session import Session
from raycap.captioners.small.design import squashed
from raycap.datasets.referring import read_referring
from raycap.nn.files import ModelFiles
from raycap.perception.siglip import Siglip
from raycap.schema import ImageRecord
from raycap.settings import SIGLIP, CaptionSettings
from raycap.workflows.ground.analysis import recalls
from raycap.workflows.ground.phrases import is_plural, position_scores, subject
from tests.support.helpers import photo
from tests.support.random_models import save_tiny

IMAGES = [ImageRecord("7", "7.jpg")]
EXPECTED = [
    ("7.jpg", "a tall man", (10, 20, 30, 40), "object"),
    ("7.jpg", "sky", (0, 0, 90, 9), "stuff"),
]


def read(location, split=None):
    found = read_referring(str(location), IMAGES, split).queries
    return [(query.file_name, query.text, query.box, query.kind) for query in found]


@pytest.mark.parametrize(
    "text",
    [
        '{"file_name":"7.jpg","query":"a tall man","bbox":[10,20,30,40],"categories":["people"]}\n'
        '{"file_name":"7.jpg","query":"sky","bbox":[0,0,90,9.0],"categories":["scene"]}',
        "Image,Phrase,BBox,Category\n"
        '7.JPG,a tall man,"10,20,30,40",person\n7.JPG,sky,[0 0 90 9],sky',
        "\ufeffimage_id;query;x1;y1;x2;y2;category\r\n"
        "7;a tall man;10,0;20;40;60;man\r\n7;sky;0;0;90;9;sky",
    ],
)
def test_tables_of_queries(text, tmp_path):
    (tmp_path / "queries").write_text(text)
    assert read(tmp_path / "queries") == EXPECTED


def test_flickr30k_entities(tmp_path):
    def thing(chain, *corners):
        sides = "".join(
            f"<{n}>{v}</{n}>"
            for n, v in zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=False)
        )
        return (
            f"<object><name>{chain}</name>{f'<bndbox>{sides}</bndbox>' if sides else ''}</object>"
        )

    things = thing(1, 11, 21, 20, 30) + thing(1, 30, 40, 40, 60) + thing(2, 1, 1, 90, 9) + thing(3)
    said = "[/EN#1/people a tall man] under [/EN#2/scene sky] with [/EN#3/other joy] ."
    for name, text in (
        ("Annotations/7.xml", f"<a>{things}</a>"),
        ("Sentences/7.txt", said),
        ("test.txt", "7"),
    ):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert read(tmp_path) == read(tmp_path, "test") == EXPECTED


def test_refcoco_and_a_pickle_that_holds_more_than_data(tmp_path):
    things = [
        {"id": n, "image_id": 7, "category_id": n, "bbox": list(e[2])}
        for n, e in enumerate(EXPECTED)
    ]
    document = {
        "images": [{"id": 7, "file_name": "COCO_train2014_000000000007.jpg"}],
        "categories": [{"id": 0, "name": "person"}, {"id": 1, "name": "sky-blue"}],
        "annotations": [*things, things[0] | {"id": 9, "bbox": [1, 1, 2, 2]}],
    }
    (tmp_path / "instances.json").write_text(json.dumps(document))
    refs = [
        {"ann_id": n, "image_id": 7, "split": split, "sentences": [{"sent": EXPECTED[n][1]}]}
        for n, split in enumerate(["testA", "train"])
    ]
    (file := tmp_path / "refs(unc).p").write_bytes(pickle.dumps(refs, protocol=0))
    assert read(file) == EXPECTED and read(file, "testa") == EXPECTED[:1]
    assert len(read_referring(str(file), IMAGES).boxes["7.jpg"]) == 3
    file.write_bytes(pickle.dumps([os.getcwd]))
    with pytest.raises(raycap.InputError, match="only plain data"):
        read(file)


def test_what_a_phrase_says():
    assert subject("the far left red car on a road") == ["red", "car"]
    assert subject("a group of people walking in a park") == ["people"]
    assert [is_plural(p) for p in ("two dogs", "a dress", "man with dogs")] == [True, False, False]
    centres = np.array([[-0.8, 0], [0, -0.5], [0.8, 0.1]])
    best = [
        position_scores(p, centres).argmax() for p in ("left man", "the top one", "man far right")
    ]
    assert best == [0, 1, 2] and not position_scores("a red tank top on top of it", centres).any()


def test_recall_and_its_baselines():
    boxes = [[0, 0, 10, 10], [50, 50, 40, 40], [0, 0, 10, 21], [20, 20, 5, 5]]
    row = {"status": "ok", "boxes": boxes, "candidate_order": [3, 1, 2, 0], "kind": None}
    truths = [[0, 0, 10, 20], [50, 50, 40, 40], [70, 0, 5, 5]]
    found = recalls([row | {"bbox": box, "file_name": str(box)} for box in truths], 0)
    r1 = {result["method"]: 3 * result["r1"]["value"] for result in found}
    assert r1 == pytest.approx(
        {"model": 1, "first candidate": 0, "largest box": 1, "random box": 0.75}
    )
    assert [result["oracle"]["value"] for result in found] == pytest.approx([2 / 3] * 4)


def test_any_captioner_scores_each_view_once_for_all_phrases(tmp_path):
    model = Session(
        resolve_local(CaptionSettings(model=save_tiny("blip", tmp_path), beams=4)), "cpu"
    )
    views, targets = (
        [model.view(photo(n)) for n in range(3)],
        [[5 + n] * (1 + n % 3) for n in range(7)],
    )
    together = model.likelihoods(views, targets)
    for view, its in zip(views, together, strict=True):
        for target, found in zip(targets, its, strict=True):
            assert found == pytest.approx(model.likelihoods([view], [target])[0][0], abs=1e-4)


def test_the_real_default_finds_things_and_bad_queries_are_rows(no_ray, tmp_path):
    cat, cup = (Image.fromarray(p).resize((300, 200)) for p in (photos.chelsea(), photos.coffee()))
    Image.fromarray(np.hstack([cat, cup, cat])).save(tmp_path / "row.png")
    thirds = [[300 * n, 0, 300, 200] for n in range(3)]
    asked = zip(
        ["the cat on the left", "<b>a cup</b> of coffee", "cat far right"], thirds, strict=True
    )
    queries = [{"file_name": "row.png", "query": text, "bbox": box} for text, box in asked]
    bad = [{"query": " "}, {"file_name": "gone.png"}, {"bbox": [5, 5, 0, 9]}, {"bbox": [1, 2]}]
    lines = map(json.dumps, queries + [queries[0] | change for change in bad])
    (tmp_path / "queries.jsonl").write_text("\n".join(lines))
    options = {"images": tmp_path, "queries": tmp_path / "queries.jsonl", "out": tmp_path / "out"}
    with pytest.raises(raycap.TooManyFailures) as failure:
        raycap.ground(**options, candidates="annotated")
    summary = failure.value.summary
    assert summary["recall"][0]["r1"]["value"] == 1 and summary["rows"] == {"ok": 3, "error": 4}
    assert {"an empty query", "no such image", "a box with no area"} < summary["errors"].keys()
    assert "<b>a cup" not in Path(tmp_path, "out/report.html").read_text()


def test_siglip_gives_the_vectors_of_transformers():
    import torch
    from transformers import AutoProcessor, SiglipModel

    ours, tile = Siglip(ModelFiles.resolve(SIGLIP), "cpu"), squashed(photos.chelsea(), 224)
    inputs = AutoProcessor.from_pretrained(SIGLIP, backend="pil")(
        text=["a cat"], images=[tile], padding="max_length", return_tensors="pt"
    )
    with torch.no_grad():
        stock = SiglipModel.from_pretrained(SIGLIP)(inputs["input_ids"], inputs["pixel_values"])
    patches, whole = ours.see(tile[None])
    torch.testing.assert_close(ours.read(["A cat"]), stock.text_embeds, atol=1e-4, rtol=0)
    for found in (whole, ours.pool(patches[0], np.ones((1, 196)))):
        torch.testing.assert_close(found / found.norm(), stock.image_embeds, atol=1e-4, rtol=0)
