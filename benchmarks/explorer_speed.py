"""The explorer against the engine in this process, and on a run of a million rows."""

import io
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import requests

from benchmarks.checks import Checks
from benchmarks.measuring import parser
from benchmarks.report_size import write_large_run
from raycap.captioners.kinds import resolve_local
from raycap.captioners.session import Session
from raycap.datasets.images import decode_image
from raycap.settings import CaptionSettings
from tests.support.explorer import explorer
from tests.support.loopback import free_port, stay_on_loopback

CLIENTS = 16
PAGES = [
    {},
    {"sort": "area", "descending": True, "page": 40_000},
    {"word": "toilet"},
    {"word": "a", "ablation": "text:blackout", "least": 0.2, "sort": "image_id"},
]


def timed(work, *arguments):
    started = time.perf_counter()
    return work(*arguments), time.perf_counter() - started


def main():
    args, checks = parser(__doc__).parse_args(), Checks()
    files = [
        path.read_bytes()
        for path in sorted((args.data / "coco/images").iterdir())[-2 * CLIENTS - 1 :]
    ]
    with tempfile.TemporaryDirectory() as scratch:
        stay_on_loopback(scratch)
        model = Session(resolve_local(CaptionSettings()), "cpu")
        write_large_run(args.data, run := Path(scratch, "run"))
        with explorer(
            "--port", free_port(), "--history", Path(scratch, "history"), "--run", run
        ) as url:

            def served(file):
                return requests.post(
                    f"{url}/api/caption", files={"image": io.BytesIO(file)}
                ).json()["caption"]

            def direct(file):
                return model.captions([decode_image(file)])[0].text

            served(warm_up := files.pop()), direct(warm_up)
            # Each side sees each photo once, since the engine remembers what it has encoded.
            pairs = [(timed(served, file), timed(direct, file)) for file in files[:CLIENTS]]
            alone, own = (sum(pair[side][1] for pair in pairs) for side in (0, 1))
            print(f"a caption: {alone / CLIENTS:.2f} s served, {own / CLIENTS:.2f} s by the engine")
            checks.at_most("served over the engine's own time", alone / own, 1.2)
            with ThreadPoolExecutor(CLIENTS) as pool:
                said, together = timed(lambda: list(pool.map(served, files[CLIENTS:])))
            wrong = sum(a[0] != b[0] for a, b in pairs)
            wrong += sum(
                text != direct(file) for text, file in zip(said, files[CLIENTS:], strict=True)
            )
            checks.at_most("wrong captions", wrong, 0)
            checks.at_least(
                f"throughput of {CLIENTS} clients over that of one", alone / together, 1
            )
            for asked in PAGES:
                answer, seconds = timed(requests.get, f"{url}/api/runs/0/rows", asked)
                assert answer.json()["rows"]
                checks.at_most(f"seconds for a page of {answer.json()['total']:,} rows", seconds, 1)
    checks.finish()


if __name__ == "__main__":
    main()
