"""`raycap eval`: the COCO caption evaluation, for a results file or a run."""

from itertools import chain
from typing import Any

import raycap
from raycap.errors import InputError
from raycap.metrics.corpus import CorpusScorer
from raycap.metrics.meteor import meteor_scores, require_meteor
from raycap.metrics.scoring import NOT_ENGLISH
from raycap.metrics.variety import variety
from raycap.options import takes
from raycap.runs.folder import RunFolder
from raycap.words import is_latin
from raycap.workflows.study.options import EvalSpec
from raycap.workflows.study.pairs import attach_references, read_results


@takes(EvalSpec)
def evaluate(spec: EvalSpec) -> dict[str, Any]:
    """For a run, scores its original captions, or those after `ablation`.

    A run's own references serve where `captions` is left out.
    """
    ablation, meteor = spec.ablation, spec.meteor
    if meteor:
        require_meteor()
    run = RunFolder(spec.results)
    if run.record():
        run.finished_study()
        by_image = run.captions(ablation)
        if not by_image:
            raise InputError(f"{run.location}: it has no {ablation or 'original'} captions")
        manifest = run.images(without=["instances", "boxes"], only=by_image)
        images, texts = [manifest[image_id] for image_id in by_image], list(by_image.values())
    elif ablation:
        raise InputError(f"--ablation: {run.location} is not a run")
    else:
        images, texts = read_results(run.location)
    if spec.captions:
        attach_references(images, spec.captions)
    scored = [(t, i.references) for t, i in zip(texts, images, strict=True) if i.references]
    if not scored:
        raise InputError(f"{run.location}: none of its images has references; give --captions")
    texts, references = [text for text, _ in scored], [found for _, found in scored]
    scorer = CorpusScorer(references)
    scores: dict[str, Any] = scorer(texts)
    unsupported = dict(scorer.unsupported)
    if meteor and is_latin(" ".join(chain.from_iterable(references))):
        scores["meteor"] = meteor_scores(texts, references)[0]
    elif meteor:
        scores["meteor"], unsupported["meteor"] = None, NOT_ENGLISH
    return scores | {
        "unsupported": unsupported,
        **variety(texts),
        "images": len(scored),
        "without_references": len(images) - len(scored),
        "signature": f"raycap {raycap.__version__}|tokens ptb|bleu closest|cider-d df corpus",
    }
