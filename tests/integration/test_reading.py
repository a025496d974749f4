"""Studies that write a word: their columns, their verdicts, and the gates on them."""

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image

import raycap
from raycap.ablation.catalog import parse_ablation
from raycap.ablation.scene import Scene
from raycap.ablation.writing import word_for
from raycap.runs.folder import RunFolder
from raycap.schema import ImageRecord
from raycap.workflows.study.options import DryRunSpec
from tests.support.endpoint_server import endpoint
from tests.support.helpers import photo, stored_rows, write_dataset
from tests.support.random_models import save_tiny
from tests.support.stock import Stock

pytestmark = pytest.mark.usefixtures("no_ray")
NEW_COLUMNS = ["token_shift", "target", "mentioned", "target_lift", "pixel_change", "edge_density"]


@torch.no_grad()
def by_token(stock, pixels, tokens):
    values, ids = stock.inputs(pixels)
    ids = torch.cat([ids, torch.tensor([tokens])], 1)
    logits = stock.model(pixel_values=values, input_ids=ids).logits[0, -len(tokens) - 1 : -1]
    return logits.log_softmax(-1)[range(len(tokens)), tokens].numpy()


@pytest.mark.parametrize("family", ["idefics3", "llava"])
def test_a_run_stored_without_them_gains_scores_that_are_transformers(tmp_path, family):
    model = save_tiny(family, tmp_path / "model")
    options = write_dataset(tmp_path, 3) | {"model": model, "max_tokens": 8, "controls": False}
    raycap.run(**options, ablations="all:blackout")
    for shard in (tmp_path / "run/results").iterdir():
        old = pq.read_table(shard).drop_columns([*NEW_COLUMNS, "original_token_logprobs"])
        pq.write_table(old, shard)
    wider = "all:blackout,text:inpaint,label:word=cat,label:scrambled=cat"
    result = raycap.run(**options, ablations=wider, save_variants=True)
    record, rows = RunFolder(result.out).record(), stored_rows(result.out)
    assert record["rows"] == {"kept": 3, "reused": 0, "made": 8}

    stock = Stock(model, family, record["spec"]["prompt"], max_new_tokens=8)
    cat, other_cases = stock.tokenizer.convert_tokens_to_ids(["cat", "<unk>"])
    for row in rows[rows["ablation"] != "all:blackout"].itertuples():
        file = tmp_path / f"run/variants/{row.image_id}/{row.ablation.replace(':', '_')}.png"
        both = photo(int(row.image_id)), np.asarray(Image.open(file))
        before, after = (by_token(stock, pixels, stock.tokens(both[0])) for pixels in both)
        assert row.token_shift == pytest.approx(abs(before - after).sum(), abs=2e-3)
        assert row.pixel_change == pytest.approx(np.sqrt(((both[0] * 1.0 - both[1]) ** 2).mean()))
        if row.ablation.startswith("label"):
            before, after = (
                np.logaddexp(*(stock.logprob(pixels, [token]) for token in (cat, other_cases)))
                for pixels in both
            )
            assert row.target_lift == pytest.approx(after - before, abs=2e-3)
            assert (row.target, row.mentioned) == ("cat", "cat" in row.ablated.split())


def reader(count, sentence):
    """Knows each word's pixels. It always sees the first photo's object, and the real text."""
    ablation, said = parse_ablation("label:word"), {}
    for number in range(1, count + 1):
        image = ImageRecord(str(number), "")
        word = word_for(ablation, image, 0).lower()
        written, _ = Scene(photo(number), image, 0).variant(ablation)
        said[written.tobytes()] = sentence.format(word) if number % 4 else "A room."
        if number == 1:
            said[photo(number).tobytes()] = f"A {word}."
    return lambda pixels, _: said.get(pixels.tobytes(), "A room.")


def test_an_endpoint_that_reads_and_one_that_believes(tmp_path):
    images, found = write_dataset(tmp_path, 24)["images"], {}
    for name, sentence in [("reader", 'The word "{}".'), ("believer", "A room with a {} in it.")]:
        with endpoint(reader(24, sentence)) as server:
            options = {"ablations": "label:word", "metrics": "jaccard", "model": server.url}
            summary = raycap.run(images=images, out=tmp_path / name, **options).summary
        found[name] = {verdict["name"]: verdict for verdict in summary["verdicts"]}
        reads = found[name]["reads_text"]
        assert (reads["verdict"], reads["measure"]) == ("supported", "extra share mentioned")
        assert (reads["n"], reads["left_out"], reads["effect"]) == (23, 1, 17 / 23)
        assert summary["answer"][0].startswith("The model reads.")
    assert found["believer"]["believes_text"]["verdict"] == "supported"
    assert found["reader"]["believes_text"]["effect"] == 0

    gates = [{"metric": "believes_text", "tolerance": 0.05}]
    compared = raycap.compare(tmp_path / "reader", tmp_path / "believer", gates=gates)
    assert compared.summary["reasons"][0].startswith("believes_text rose from 0.000 to 0.739")
    rates = {measure["name"]: measure for measure in compared.summary["measures"]}
    assert rates["reads_text"]["difference"] == 0


def test_hidden_text_has_as_its_target_the_words_that_the_original_says(tmp_path):
    def caption(pixels, _):
        return "A door." if pixels[8:18, 10:30].max() == 0 else "An EXIT door."

    with endpoint(caption) as server:
        options = write_dataset(tmp_path, 3) | {"model": server.url, "ablations": "text:blackout"}
        result = raycap.run(**options)
    rows = stored_rows(result.out).query("image_id == '1'").set_index("ablation")
    assert rows["target"].fillna("").tolist() == ["", "exit", "exit"]
    assert rows["mentioned"].tolist() == [None, True, False]
    said = result.summary["text_controls"][0]["still_said"]
    assert (said["text"]["rate"], said["control"]["rate"], said["text"]["n"]) == (0, 1, 2)


def test_by_default_200_images_get_a_word_and_by_name_all_do(data):
    spec = DryRunSpec(images=data / "coco/images", text=data / "coco/cocotext.json")
    by_default = raycap.dry_run(spec)["variants"]
    assert (by_default["label:word"], by_default["label:scrambled"]) == (200, 200)
    assert by_default["text:inpaint"] == by_default["shifted:inpaint"] == 124
    assert raycap.dry_run(spec, ablations="label:word")["variants"]["label:scrambled"] == 296
