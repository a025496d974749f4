"""Kendall's tau-c of each metric with the Flickr8k expert ratings (Hodosh et al. 2013).

Each rating is one observation. A candidate that is one of its image's references is left out.
Metrics of two captions are averaged over the five references.
"""

from collections import defaultdict

import numpy as np
from scipy.stats import kendalltau

from benchmarks.measuring import parser
from raycap.metrics.ngrams import Comparison, DocumentFrequencies, References, Sentences
from raycap.metrics.scoring import Scorer


def main():
    folder = parser(__doc__).parse_args().data / "flickr8k"
    lines = (folder / "Flickr8k.token.txt").read_text().splitlines()
    captions, by_image = dict(line.split("\t") for line in lines), defaultdict(list)
    for name, caption in captions.items():
        by_image[name.partition("#")[0]].append(caption)
    rated = [
        line.split("\t") for line in (folder / "ExpertAnnotations.txt").read_text().splitlines()
    ]
    rated = [row for row in rated if captions[row[1]] not in by_image[row[0]]]
    candidates, references = (
        [captions[row[1]] for row in rated],
        [by_image[row[0]] for row in rated],
    )

    others = [caption for five in references for caption in five]
    pairwise = Scorer(["jaccard", "embedding", "tree_lstm"]).score(
        np.repeat(candidates, 5).tolist(), others, [[]] * len(others)
    )
    scores = {name: np.reshape(values, (-1, 5)).mean(1) for name, values in pairwise.items()}
    comparison = Comparison(Sentences(candidates), References(references))
    frequencies = DocumentFrequencies.of(
        References([by_image[i] for i in sorted({r[0] for r in rated})])
    )
    scores["sentence BLEU"], scores["CIDEr-D"] = (
        comparison.sentence_bleu(),
        comparison.cider(frequencies),
    )
    scores["ROUGE-L"], scores["ROUGE-1"] = comparison.rouge_l(), comparison.rouge_1()
    ratings = np.array([row[2:] for row in rated], int).ravel()
    print(f"{len(rated)} candidates, {len(ratings)} ratings")
    for name, values in scores.items():
        print(f"{name}: {kendalltau(values.repeat(3), ratings, variant='c').statistic:.3f}")


if __name__ == "__main__":
    main()
