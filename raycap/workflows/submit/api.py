"""`raycap submit`: a job spec, with the user's own code, to a cluster."""

import os
from functools import partial
from pathlib import Path

from raycap import storage
from raycap.captioners.user_class import USER_CLASS
from raycap.errors import InputError
from raycap.execution.submission import Shipment, Submitted, send
from raycap.options import takes
from raycap.settings import OwnModel
from raycap.spec import WEBHOOK_VARIABLE
from raycap.user_code import locate
from raycap.workflows.submit.options import SubmitSpec

PATH_KEYS = ("images", "text", "instances", "captions", "groups", "priors", "reuse", "out")


@takes(SubmitSpec)
def submit(spec: SubmitSpec) -> Submitted:
    """Runs the spec's `job` on the cluster whose dashboard is at `address`."""
    if len(spec.model) > 1 or len(spec.prompt) > 1:
        if spec.job == "nightly":
            raise InputError("a nightly job takes one model and one prompt")
        spec = spec.updated(job="sweep")
    command = f"{spec.job} /dev/stdin"
    if spec.accept:
        if spec.job != "nightly":
            raise InputError("--accept is for a spec that says `job: nightly`")
        command += " --accept"
    on_log = spec.on_log or partial(print, end="", flush=True)
    return send(spec.address, command, _shipment(spec), None if spec.detach else on_log)


def _shipment(spec: SubmitSpec) -> Shipment:
    for model in (model for model in spec.model if isinstance(model, OwnModel)):
        raise InputError(f"model {model}: to submit it, put it in a file and name its class")
    stated, sources = spec.as_json(), dict[str, Path]()
    paths = [(k, stated[k]) for k in PATH_KEYS if stated[k] and not storage.is_remote(stated[k])]

    def shipped(code: str, what: str) -> str:
        source, module = locate(code, what)
        if source and sources.setdefault(source.stem, source) != source:
            raise InputError(f"{what}: {sources[source.stem]} has the same name; rename one")
        return module

    for place, model in enumerate(spec.model):
        if (folder := Path(model).expanduser()).is_dir():
            stated["model"][place] = str(folder.resolve())
            paths.append(("model", stated["model"][place]))
        elif found := USER_CLASS.fullmatch(model):
            stated["model"][place] = f"{shipped(found['module'], f'model {model}')}:{found['name']}"
    if spec.job != "sweep":
        stated |= {name: next(iter(stated[name]), None) for name in ("model", "prompt")}
    stated["plugins"] = [shipped(plugin, f"plug-in {plugin}") for plugin in spec.plugins]
    stated |= {"address": None, "webhook": spec.webhook or os.environ.get(WEBHOOK_VARIABLE)}
    return Shipment(stated, list(sources.values()), paths)
