"""`raycap explain`."""

from typing import Any

from raycap import storage
from raycap.ablation.catalog import parse_ablation
from raycap.captioners.engine import own_device
from raycap.captioners.kinds import resolve_local
from raycap.captioners.session import Session
from raycap.datasets.image_files import load_photo
from raycap.options import takes
from raycap.perception.detector import Detector, resolve_detector
from raycap.settings import CONFIDENT
from raycap.storage.outputs import is_our_page, refuse_foreign
from raycap.workflows.explain import analysis as explaining
from raycap.workflows.explain.options import ExplainSpec
from raycap.workflows.explain.report import explanation_page, explanation_png


@takes(ExplainSpec)
def explain(spec: ExplainSpec) -> dict[str, Any]:
    """Writes a page and a PNG to `out`. Returns them, and each word's drop by region."""
    name = spec.image.rpartition("/")[2]
    page, png = (f"{name}.explained.{end}" for end in ("html", "png"))
    refuse_foreign(spec.out, {page: is_our_page})
    fill, pixels = parse_ablation(f"background:{spec.fill}"), load_photo(spec.image)
    engine, device = resolve_local(spec.caption_settings), own_device(spec.device)
    if spec.by == "objects":
        detected = Detector(resolve_detector(spec.detector), device).detect(pixels, CONFIDENT)
        regions = explaining.objects(pixels, detected[: spec.regions])
    else:
        regions = getattr(explaining, spec.by)(pixels, spec.regions)
    model = Session(engine, device)
    found = explaining.explain(model, pixels, model.captions([pixels])[0], regions, fill)

    kind = "model-labelled objects" if spec.by == "objects" else spec.by
    method = f"{engine.settings.model}, with {fill.fill_name} on each of {len(regions)} {kind}"
    page, png = storage.join(spec.out, page), storage.join(spec.out, png)
    storage.write(page, explanation_page(pixels, found, name, method))
    storage.write(png, explanation_png(pixels, found))
    words = [
        {"word": word, "drops": dict(zip(found.regions, drops.tolist(), strict=True))}
        for word, drops in zip(found.words, found.drops, strict=True)
    ]
    return {"caption": found.caption, "words": words, "page": page, "png": png}
