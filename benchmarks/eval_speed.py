"""`raycap eval` against pycocoevalcap, for BLEU, ROUGE-L and CIDEr on 25,000 results.

Both are whole processes. Each val2017 caption is a result, scored against its image's others.
"""

import json
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from benchmarks.checks import Checks
from benchmarks.measuring import RAYCAP, measure, parser

PEER = """
import json, sys
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer
results, references = {}, {}
for entry in json.load(open(sys.argv[1])): results[entry["image_id"]] = [entry]
for entry in json.load(open(sys.argv[2]))["annotations"]:
    references.setdefault(entry["image_id"], []).append(entry)
results, references = map(PTBTokenizer().tokenize, (results, references))
for metric in (Bleu(4), Rouge(), Cider()): metric.compute_score(references, results)
"""


def main():
    source = parser(__doc__).parse_args().data / "captions" / "captions_val2017.json"
    by_image = defaultdict(list)
    for entry in json.loads(source.read_text())["annotations"]:
        by_image[entry["image_id"]].append(entry["caption"])
    splits = [(c[i], c[:i] + c[i + 1 :]) for c in by_image.values() for i in range(5)]
    results = [{"image_id": n, "caption": caption} for n, (caption, _) in enumerate(splits)]
    references = [{"image_id": n, "caption": c} for n, (_, rest) in enumerate(splits) for c in rest]
    with tempfile.TemporaryDirectory() as scratch:
        files = Path(scratch, "results.json"), Path(scratch, "references.json")
        files[0].write_text(json.dumps(results))
        files[1].write_text(json.dumps({"annotations": references}))
        ours = measure([*RAYCAP, "eval", files[0], "--captions", files[1]]).seconds
        theirs = measure([sys.executable, "-c", PEER, *files]).seconds
    print(f"{len(results)} results: pycocoevalcap {theirs:.1f} s, raycap {ours:.1f} s")
    checks = Checks()
    checks.at_least("speed-up", theirs / ours, 3)
    checks.finish()


if __name__ == "__main__":
    main()
