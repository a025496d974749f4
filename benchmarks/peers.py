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
from benchmarks.measuring import parser
from benchmarks.samples import families
from raycap.captioners.interface import Request
from raycap.captioners.kinds import resolve_engine
from raycap.nn.linear import FastLinear
from raycap.settings import CaptionSettings

HERE = Path(__file__).parent
# Captions, the peers' batch, and the least speed-up over stock and over OpenVINO.
CASES = {
    "exact": (CaptionSettings(), "text", 200, 16, (2.5, 1.3)),
    "tiles": (CaptionSettings(tiles=True), "text", 16, 1, (4.5, 2)),
    "fast": (CaptionSettings(precision="fast"), "text", 64, 16, (2, 1.4)),
    "default-mix": (CaptionSettings(), "default", 44, 16, (0, 0)),
}
# SmolVLM-256M: a tile through the tower, and a token through the decoder and through its head.
TILE_FLOP, TOKEN_FLOP, HEAD_FLOP, TILE_TOKENS, TEXT_TOKENS = 215e9, 212e6, 57e6, 66, 22


def openvino_python(folder):
    if not (python := folder / "bin" / "python").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "-qr", HERE / "peers.txt"], check=True)
    # Without this package, OpenVINO and NNCF have nothing to send telemetry with.
    subprocess.run([python, "-m", "pip", "uninstall", "-qqy", "openvino-telemetry"], check=True)
    return python


def matrix_rate(precision):
    """The best rate of one large product on all cores, in FLOP a second."""
    dtype = torch.float32 if precision == "exact" else torch.bfloat16
    layer, x = FastLinear(torch.nn.Linear(768, 3072).to(dtype)), torch.randn(2048, 768).to(dtype)
    times = []
    for _ in range(40):
        started = time.perf_counter()
        layer(x)
        times.append(time.perf_counter() - started)
    return 2 * 2048 * 768 * 3072 / min(times)


def ours(engine, images):
    """Seconds, captions, and the least arithmetic that could have made them."""
    captioner, preprocessor = engine.captioner(), engine.preprocessor()
    captioner.caption([Request(preprocessor.prepare(np.zeros((16, 512, 3), np.uint8))[0])])
    started, packets, tiles = time.perf_counter(), [[]], 0
    for original, *variants in images:
        view, view_of = preprocessor.prepare(original)
        request = Request(view, list(map(view_of, variants)))
        if packets[-1] and tiles + len(distinct_tiles(request)) > engine.tiles_per_packet:
            packets, tiles = [*packets, []], 0
        packets[-1].append(request)
        tiles += len(distinct_tiles(request))
    replies = [reply for packet in packets for reply in captioner.caption(packet)]
    seconds = time.perf_counter() - started
    captions = [caption for reply in replies for caption in (reply.original, *reply.variants)]
    flop = sum(map(least_flop, (request for packet in packets for request in packet)))
    flop += sum(len(caption.tokens) for caption in captions) * (TOKEN_FLOP + HEAD_FLOP)
    return seconds, [caption.text for caption in captions], flop


def distinct_tiles(request):
    return {digest for view in (request.original, *request.variants) for digest in view.key[1:]}


def least_flop(request):
    """Each distinct tile once, and each prompt from its first changed tile on."""
    original = request.original.key[1:]
    firsts = [0] + [
        next(n for n, (a, b) in enumerate(zip(key[1:], original, strict=True)) if a != b)
        for key in {view.key for view in request.variants} - {request.original.key}
    ]
    tokens = sum((len(original) - first) * TILE_TOKENS + TEXT_TOKENS for first in firsts)
    return len(distinct_tiles(request)) * TILE_FLOP + tokens * TOKEN_FLOP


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
    for case in args.cases:
        settings, mix, count, batch, targets = CASES[case]
        images = families(args.data / "coco", mix, args.captions or count, args.seed)
        engine = resolve_engine(settings)
        seconds, captions, flop = ours(engine, images)
        share = flop / seconds / (rate := matrix_rate(settings.precision))
        print(f"{case}: {len(captions)} captions, {seconds / len(captions):.3f} s each", end=", ")
        print(f"{share:.0%} of the floor at {rate / 1e9:.0f} GFLOP/s", flush=True)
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
