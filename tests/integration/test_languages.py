"""Words and scores in scripts other than English's, and scores that the data cannot give."""

import json
import re
import shutil
import unicodedata

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

import raycap
from raycap.metrics.ptb import tokenize
from raycap.metrics.scoring import jaccard
from raycap.report.pairs import mark_changes
from raycap.web.browsing import BrowsedRun, Selection
from raycap.words import word_spans, words

needs_java = pytest.mark.skipif(not shutil.which("java"), reason="needs Java")
# Two captions of five words, and the two words in which they differ.
PLAYING = [
    ("एक लड़का खेल रहा है", "एक लड़की खेल रहा है", "लड़का", "लड़की"),
    ("一个男孩在公园里", "一个女孩在公园里", "男孩", "女孩"),
    ("男の子が公園にいる", "女の子が公園にいる", "男の子", "女の子"),
    ("แมวกำลังเล่นในสวน", "สุนัขกำลังเล่นในสวน", "แมว", "สุนัข"),
]
FRENCH = "Un élève à côté d'une forêt"


def evaluated(tmp_path, results, references, **options):
    rows = [{"image_id": n, "caption": text} for n, text in enumerate(results)]
    (tmp_path / "results.json").write_text(json.dumps(rows))
    (tmp_path / "references.json").write_text(json.dumps(dict(enumerate(references))))
    return raycap.evaluate(tmp_path / "results.json", tmp_path / "references.json", **options)


@given(st.text(st.characters(max_codepoint=127)))
def test_english_words_are_runs_of_letters_and_digits_on_either_path(text):
    assert words(text) == re.findall(r"[^\W_]+", text.lower()) == words(f"{text} é")[:-1]
    assert words(text) == [text[start:end].lower() for start, end in word_spans(text)]


@pytest.mark.parametrize(("boy", "girl", "his", "hers"), PLAYING)
def test_one_changed_word_is_one_changed_word_everywhere(tmp_path, boy, girl, his, hers):
    assert len(words(boy)) == 5 and jaccard(boy, girl) == 4 / 6
    marked = [[piece.strip() for piece, new in side if new] for side in mark_changes(boy, girl)]
    assert marked == [[his], [hers]]
    assert evaluated(tmp_path, [girl], [[boy]])["bleu_1"] == pytest.approx(4 / 5)

    pairs = pd.DataFrame({"image_id": [1, 2], "original": [boy, girl], "ablated": girl})
    pairs.to_csv(tmp_path / "pairs.csv")
    run = raycap.score(tmp_path / "pairs.csv", tmp_path / "run", metrics=[]).out
    assert raycap.count_priors(run).together(his) == dict.fromkeys(set(words(boy)) - {his}, 1)
    found = [BrowsedRun(run).page(Selection(word=word))["total"] for word in (his, hers, his[:-1])]
    assert found == [1, 2, 0]


def test_two_spellings_of_an_accent_are_one_caption(tmp_path):
    apart = unicodedata.normalize("NFD", FRENCH)
    assert evaluated(tmp_path, [apart], [[FRENCH]])["bleu_4"] == pytest.approx(1)
    assert not any(new for side in mark_changes(apart, FRENCH) for _, new in side)
    pd.DataFrame({"image_id": [1], "original": apart, "ablated": FRENCH}).to_csv(tmp_path / "p.csv")
    (row,) = raycap.score(tmp_path / "p.csv", tmp_path / "run", metrics=[]).rows().itertuples()
    assert (row.changed, row.jaccard) == (False, 1)
    assert BrowsedRun(str(tmp_path / "run")).page(Selection(word="ÉLÈVE"))["total"] == 1


@needs_java
def test_tokens_of_other_scripts_equal_stanfords():
    texts = [
        *("एक लड़का खेल रहा है।", "একটি ছেলে খেলছে।", "ஒரு சிறுவன் விளையாடுகிறான்", "ילד מְשַׂחֵק"),
        *("رجل يركب، حصانًا؟", "می\u200cروم خانه", "Мальчик играет, с мячом.", "소년이 놀고 있다."),
        *("一个 男孩，在 玩。", "«Un café» ¿qué? co\u00adop"),
    ]
    expected = PTBTokenizer().tokenize({n: [{"caption": text}] for n, text in enumerate(texts)})
    assert [[" ".join(tokenize(text))] for text in texts] == list(expected.values())


def test_a_score_that_the_references_cannot_give_is_null_with_its_reason(tmp_path):
    for references in ([["a red dog"]], [["a red dog"], ["a red dog"]]):
        found = evaluated(tmp_path, ["a red dog"] * len(references), references)
        assert (found["cider"], found["bleu_4"], found["bleu_3"]) == (None, None, pytest.approx(1))
        assert set(found["unsupported"]) == {"cider", "bleu_4"}
    wrong = evaluated(tmp_path, ["", ""], [["a red dog runs"], ["a cat"]])
    assert (wrong["cider"], wrong["bleu_4"], wrong["unsupported"]) == (0, 0, {})


def test_a_model_of_english_scores_no_other_script(tmp_path):
    sides = {"original": [PLAYING[3][0], "a dog"], "ablated": [PLAYING[3][1], "a cat"]}
    pd.DataFrame({"image_id": [1, 2], **sides}).to_csv(tmp_path / "pairs.csv")
    (tmp_path / "references.json").write_text('{"2": ["a dog"]}')
    references = tmp_path / "references.json"
    result = raycap.score(tmp_path / "pairs.csv", tmp_path / "run", captions=references)
    nulls = result.rows()[["embedding", "cider_diff"]].isna().to_numpy().tolist()
    assert nulls == [[True, True], [False, True]]
    assert "another script (1 of 2 pairs)" in result.summary["unsupported"]["embedding"]
    assert "two images" in result.summary["unsupported"]["cider_diff"]


@needs_java
def test_meteor_is_only_for_english(tmp_path):
    hindi = evaluated(tmp_path, [PLAYING[0][1]], [[PLAYING[0][0]]], meteor=True)
    assert hindi["meteor"] is None and "English" in hindi["unsupported"]["meteor"]
