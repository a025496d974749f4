"""The engine against stock transformers and optimum-intel on OpenVINO, start-up aside.

Every side gets the same pixels, prepares its own inputs, and captions each original once. The
OpenVINO peer needs an environment of its own, which the first run makes from peers.txt.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from benchmarks.checks import Checks
from benchmarks.floor import calls_of, least_flop, matrix_rate
from benchmarks.measuring import parser
from benchmarks.samples import families
from raycap.captioners.interface import Request
from raycap.captioners.kinds import resolve_engine
from raycap.nn.products import fast_dtype
from raycap.nn.timing import processor
from raycap.settings import CaptionSettings

HERE = Path(__file__).parent
# Captions, the peers' batch, and the least speed-up over stock and over OpenVINO, on any processor.
CASES = {
    "exact": (CaptionSettings(), "text", 200, 16, (1, 1)),
    "tiles": (CaptionSettings(tiles=True), "text", 16, 1, (2.5, 2)),
    "fast": (CaptionSettings(precision="fast"), "text", 64, 16, (1, 1)),
    "default-mix": (CaptionSettings(), "default", 44, 16, (1, 1)),
}


def openvino_python(folder):
    if not (python := folder / "bin" / "python").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "-qr", HERE / "peers.txt"], check=True)
    # Without this package, OpenVINO and NNCF have nothing to send telemetry with.
    subprocess.run([python, "-m", "pip", "uninstall", "-qqy", "openvino-telemetry"], check=True)
    return python


def ours(engine, images):
    """Seconds, captions, and the least arithmetic that could have made them."""
    captioner, preprocessor = engine.captioner(), engine.preprocessor()
    captioner.caption([Request(preprocessor.prepare(np.zeros((16, 512, 3), np.uint8))[0])])
    started, requests = time.perf_counter(), []
    for original, *variants in images:
        view, view_of = preprocessor.prepare(original)
        requests.append(Request(view, list(map(view_of, variants))))
    calls = calls_of(requests, engine.tiles_per_packet)
    replies = [reply for call in calls for reply in captioner.caption(call)]
    seconds = time.perf_counter() - started
    texts = [caption.text for reply in replies for caption in (reply.original, *reply.variants)]
    return seconds, texts, sum(map(least_flop, requests, replies))


def theirs(python, job):
    environment = os.environ | {"CI": "true", "PYTHONPATH": ""}  # CI also turns telemetry off
    command, given = [python, HERE / "peer_worker.py"], json.dumps(job)
    done = subprocess.run(command, input=given, capture_output=True, text=True, env=environment)
    if done.returncode:
        sys.exit(done.stderr[-3000:])
    return json.loads(done.stdout.splitlines()[-1])


def main():
    arguments = parser(__doc__)
    arguments.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    arguments.add_argument("--captions", type=int)
    arguments.add_argument("--seed", type=int, default=7)
    arguments.add_argument("--peers", default="stock,openvino")
    arguments.add_argument("--openvino-env", type=Path, default=HERE.parent / ".venv-openvino")
    args, checks = arguments.parse_args(), Checks()
    print(processor("cpu"))
    for case in args.cases:
        settings, mix, count, batch, targets = CASES[case]
        images = families(args.data / "coco", mix, args.captions or count, args.seed)
        engine = resolve_engine(settings)
        seconds, captions, flop = ours(engine, images)
        dtype = fast_dtype("cpu") if settings.precision == "fast" else torch.float32
        rate = matrix_rate("cpu", dtype)
        print(f"{case}: {len(captions)} captions, {seconds / len(captions):.3f} s each")
        name = f"  share of the floor at {rate / 1e9:.0f} GFLOP/s"
        checks.at_least(name, flop / seconds / rate, 0.8 if dtype == torch.float32 else 0)
        with tempfile.NamedTemporaryFile(suffix=".npz") as file:
            np.savez(file.name, *(pixels for family in images for pixels in family))
            job = vars(engine.settings) | {"images": file.name, "batch": batch}
            for peer, target in zip(("stock", "openvino"), targets, strict=True):
                if peer not in args.peers:
                    continue
                python = sys.executable if peer == "stock" else openvino_python(args.openvino_env)
                found = theirs(python, job | {"peer": peer})
                same = np.mean([a == b for a, b in zip(captions, found["captions"], strict=True)])
                print(f"  {peer}: {found['seconds'] / len(captions):.3f} s each, {same:.1%} equal")
                checks.at_least(f"  speed-up over {peer}", found["seconds"] / seconds, target)
                if peer == "stock" and settings.precision == "exact":
                    checks.at_least("  share of captions equal", same, 0.98)
    checks.finish()


if __name__ == "__main__":
    main()
