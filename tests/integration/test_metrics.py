import json
import shutil
from importlib.util import find_spec

import numpy as np
import pytest
import sacrebleu
import torch
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer
from rouge_score.rouge_scorer import RougeScorer

import raycap
from raycap.errors import InputError
from raycap.metrics.corpus import CorpusScorer
from raycap.metrics.ptb import tokenize
from raycap.metrics.scoring import Scorer, jaccard
from raycap.metrics.tree_lstm import locations
from raycap.metrics.tree_lstm.model import ROOT, Tree, TreeLSTM
from raycap.settings import SENTENCE_ENCODER

needs_java = pytest.mark.skipif(not shutil.which("java"), reason="needs Java")
needs_parser = pytest.mark.skipif(not find_spec(locations.PARSER), reason="needs spaCy's parser")


def sentences(least):
    return st.lists(
        st.sampled_from(["a", "dog", "cat", "on", "mat"]), min_size=least, max_size=9
    ).map(" ".join)


corpora = st.lists(
    st.tuples(sentences(0), st.lists(sentences(1), min_size=1, max_size=4)), min_size=1, max_size=6
)


@given(corpora)
def test_corpus_scores_equal_the_reference_tools(corpus):
    captions, references = zip(*corpus, strict=True)
    theirs = dict(enumerate(references)), {i: [caption] for i, caption in enumerate(captions)}
    rouge_1 = [RougeScorer(["rouge1"]).score_multi(r, c)["rouge1"].fmeasure for c, r in corpus]
    expected = {
        f"bleu_{n}": v for n, v in enumerate(Bleu(4).compute_score(*theirs, verbose=0)[0], 1)
    }
    expected |= {"rouge_l": Rouge().compute_score(*theirs)[0], "rouge_1": np.mean(rouge_1)}
    expected["cider"] = Cider().compute_score(*theirs)[0]
    scorer = CorpusScorer(references)
    assert all(expected[name] < 0.05 for name in scorer.unsupported)
    assert scorer(captions) == pytest.approx(expected | dict.fromkeys(scorer.unsupported), abs=1e-9)


@given(corpora, sentences(0))
def test_differences_against_references_do_not_depend_on_the_batch(corpus, ablated):
    captions, references = zip(*corpus, strict=True)
    scorer = Scorer(["bleu_diff", "cider_diff"], references)
    ciders = [
        Cider().compute_score(dict(enumerate(references)), {i: [c] for i, c in enumerate(side)})[1]
        for side in (captions, [ablated] * len(corpus))
    ]
    for row, (caption, own) in enumerate(corpus):
        bleus = [
            sacrebleu.sentence_bleu(c, own, "add-k", tokenize="none").score
            for c in (caption, ablated)
        ]
        scores = scorer.score([caption, "a"], [ablated, "b"], [own, []])
        assert scores["bleu_diff"] == [pytest.approx((bleus[0] - bleus[1]) / 100), None]
        assert (scores["cider_diff"][0] or 0) == pytest.approx(ciders[0][row] - ciders[1][row])
        assert scores["cider_diff"][1] is None


def test_jaccard():
    assert jaccard("A dog, on the MAT.", "the dog in a hot-dog") == 1 / 4
    assert jaccard("", "a the") == 1
    assert jaccard("", "dog") == 0


@needs_java
def test_the_published_example_results_in_any_locale(data, monkeypatch):
    for variable in ("JAVA_TOOL_OPTIONS", "_JAVA_OPTIONS"):
        monkeypatch.setenv(variable, "-Duser.language=de -Duser.language.format=fr")
    folder = data / "metric-check"
    scores = raycap.evaluate(folder / "results.json", folder / "references.json", meteor=True)
    names = ["bleu_1", "bleu_2", "bleu_3", "bleu_4", "rouge_l", "meteor", "cider"]
    expected = [0.579400, 0.404391, 0.278536, 0.190829, 0.396253, 0.195255, 0.599895]
    assert [scores[name] for name in names] == pytest.approx(expected, abs=1e-5)


@needs_java
def test_tokens_equal_stanfords(data):
    entries = json.loads((data / "captions" / "captions_val2017.json").read_text())["annotations"]
    theirs = PTBTokenizer().tokenize({i: [entry] for i, entry in enumerate(entries)})
    same = [tokenize(entry["caption"]) == theirs[i][0].split() for i, entry in enumerate(entries)]
    assert np.mean(same) >= 0.999


def test_results_without_references_are_counted_and_repeats_are_named(tmp_path):
    references, results = tmp_path / "references.json", tmp_path / "results.json"
    references.write_text(
        json.dumps({"annotations": [{"image_id": i, "caption": "a dog"} for i in (1, 2)]})
    )
    results.write_text(
        json.dumps([{"image_id": i, "caption": c} for i, c in (("1", "A dog."), (2, ""), (3, "x"))])
    )
    scores = raycap.evaluate(results, references)
    assert (scores["images"], scores["without_references"], scores["rouge_l"]) == (2, 1, 0.5)
    results.write_text(json.dumps([{"image_id": 1, "caption": "a"}] * 2))
    with pytest.raises(InputError, match="image 1 occurs more than once"):
        raycap.evaluate(results, references)
    with pytest.raises(InputError, match="these are annotations"):
        raycap.evaluate(references, references)


def test_embeddings_equal_mean_pooling_and_each_sentence_is_embedded_once(monkeypatch):
    from transformers import AutoModel, AutoTokenizer

    from raycap.perception.sentence_encoder import TextEncoder

    seen, batches = [], TextEncoder.batches
    monkeypatch.setattr(
        TextEncoder, "batches", lambda s, texts: seen.extend(texts) or batches(s, texts)
    )
    originals, ablated = (
        ["A dog runs on the grass."] * 3,
        ["A puppy runs.", "", "A dog runs on the grass."],
    )
    scorer = Scorer(["embedding"])
    scores = [scorer.score(originals, ablated, [[]] * 3)["embedding"] for _ in range(2)]
    assert sorted(seen) == sorted(ablated)

    model, tokenizer = (
        auto.from_pretrained(SENTENCE_ENCODER) for auto in (AutoModel, AutoTokenizer)
    )
    with torch.no_grad():
        vectors = torch.cat(
            [model(**tokenizer(t, return_tensors="pt"))[0].mean(1) for t in ablated]
        )
    assert (
        scores[0]
        == scores[1]
        == pytest.approx(torch.cosine_similarity(vectors, vectors[2:]).tolist(), abs=1e-5)
    )


@given(st.lists(st.integers(1, 9), min_size=1, max_size=4), st.integers(0, 99))
def test_the_batched_tree_lstm_equals_the_papers_recursion(sizes, seed):
    torch.manual_seed(seed)
    model, random, trees = TreeLSTM(6, 5, 4).eval(), np.random.default_rng(seed), []
    for size in sizes:
        order, parents = random.permutation(size), [ROOT] * size
        for rank in range(1, size):
            parents[order[rank]] = order[random.integers(rank)]
        trees.append(Tree.of(torch.randn(size, 6), parents))

    def node(tree, index):
        children = [node(tree, child) for child in np.flatnonzero(tree.parents == index)]
        gates, forget = model.from_word(tree.vectors[index]).split(15)
        i, o, u = (
            gates + model.from_children(sum((h for h, _ in children), torch.zeros(5)))
        ).chunk(3)
        c = i.sigmoid() * u.tanh() + sum(
            (forget + model.forget_child(h)).sigmoid() * c for h, c in children
        )
        return o.sigmoid() * c.tanh(), c

    expected = torch.stack([node(tree, tree.parents.argmin())[0] for tree in trees])
    torch.testing.assert_close(model.encode(trees), expected)


@needs_parser
@pytest.mark.parametrize(
    ("every", "least"), [(8, 0.85), pytest.param(1, 0.868, marks=pytest.mark.slow)]
)
def test_the_shipped_tree_lstm_reaches_the_papers_figure(data, every, least):
    from raycap.workflows.train.sick import read_sick

    first, second, truth = zip(*read_sick(str(data / "sick"))["test"][::every], strict=True)
    scores = Scorer(["tree_lstm"]).score(
        [*first, ""], [*second, "One. Two!"], [[]] * (len(first) + 1)
    )["tree_lstm"]
    assert np.corrcoef(scores[:-1], truth)[0, 1] >= least
    assert 1 <= min(scores) < max(scores) <= 5


@needs_parser
def test_trained_weights_are_used(tmp_path, monkeypatch):
    things = ["dog", "car", "boat", "cake", "man"]
    pairs = [
        (f"A {a} is here", f"A {b} is here", 5 if a == b else 1) for a in things for b in things
    ]
    for split, repeats in (("train", 40), ("trial", 1)):
        lines = [
            "sentence_A\tsentence_B\trelatedness_score",
            *("\t".join(map(str, p)) for p in pairs * repeats),
        ]
        (tmp_path / f"SICK_{split}.txt").write_text("\n".join(lines))
    shipped = Scorer(["tree_lstm"]).signatures
    trained = raycap.train_tree_lstm(tmp_path, tmp_path / "out", epochs=3)
    monkeypatch.setenv(locations.TREE_LSTM_VARIABLE, trained["weights"])
    first, second, truth = zip(*pairs, strict=True)
    scorer = Scorer(["tree_lstm"])
    r = np.corrcoef(scorer.score(first, second, [[]] * len(pairs))["tree_lstm"], truth)[0, 1]
    assert r == pytest.approx(trained["pearson"]["trial"], abs=1e-3) and r > 0.9
    assert scorer.signatures != shipped


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr(locations, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install '\.\[tree-lstm\]'"):
        Scorer(["tree_lstm"])
