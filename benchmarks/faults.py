"""Seeded rounds of one fault each, on a two-node cluster from S3 to S3, with the trivial captioner.

A round passes if it ends with exactly the rows of an undisturbed run.
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.checks import Checks
from benchmarks.measuring import parser
from benchmarks.seaweed import BUCKET, Seaweed
from tests.support.loopback import stay_on_loopback, wait_for

FAULTS = ["kill driver", "kill actor", "kill node", "restart S3", "slow S3", "503 from S3"]
PACE = {
    "TRIVIAL_SECONDS_PER_IMAGE": "0.08",
    "TRIVIAL_TILES_PER_PACKET": "16",
    "TRIVIAL_SHARD_SECONDS": "0.5",
}
IMAGES = 60
NODE = {"num_cpus": 2, "object_store_memory": 300 << 20}


class Rounds:
    def __init__(self, store, cluster, scratch):
        self.store, self.cluster, self.log = store, cluster, Path(scratch, "log")
        self.worker = cluster.add_node(**NODE)

    def start(self, out):
        command = [sys.executable, "-m", "tests.support.trivial_captioner", "run", "--out", out]
        command += ["--images", f"s3://{BUCKET}/images", "--metrics", "cider_diff"]
        for kind, name in (("text", "cocotext"), ("instances",) * 2, ("captions",) * 2):
            command += [f"--{kind}", f"s3://{BUCKET}/{name}.json"]
        command += ["--address", self.cluster.address]
        with self.log.open("w") as log:
            return subprocess.Popen(command, env=os.environ | PACE, stdout=log, stderr=log)

    def play(self, name, fault, draw):
        """Returns the rows, and how many more times the command had to be given."""
        from raycap.runs.folder import RunFolder
        from raycap.runs.lifecycle import RunResult

        folder = RunFolder(f"s3://{BUCKET}/runs/{name}")
        driver = self.start(folder.location)
        if fault:
            shards = draw.randint(2, 3)
            wait_for(lambda: len(folder.shard_names()) >= shards, what="the first rows")
            time.sleep(draw.uniform(0, 0.5))
            self.inject(fault, driver, draw)
        reruns = 0
        while driver.wait(300):
            if (reruns := reruns + 1) > 1:
                sys.exit(self.log.read_text())
            driver = self.start(folder.location)
        self.store.proxy.heal()
        return RunResult(folder.location, {}).rows().sort_values("key", ignore_index=True), reruns

    def inject(self, fault, driver, draw):
        if fault == "kill driver":
            driver.kill()
        elif fault == "kill actor":
            actors = [p for p in psutil.Process().children(True) if _is_stage(p)]
            draw.choice(sorted(actors, key=lambda p: p.name())).kill()
        elif fault == "kill node":
            self.cluster.remove_node(self.worker, allow_graceful=False)
            self.worker = self.cluster.add_node(**NODE)
        elif fault == "restart S3":
            self.store.kill()
            self.store.start()
        elif fault == "slow S3":
            self.store.proxy.delay = draw.uniform(0.1, 0.3)
        else:
            self.store.proxy.share_throttled = draw.uniform(0.2, 0.4)


def _is_stage(process):
    try:
        return "MapWorker" in "".join(process.cmdline())
    except psutil.Error:
        return False


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--rounds", type=int, default=30)
    arguments.add_argument("--first", type=int, default=0, help="the first round's seed")
    args = arguments.parse_args()
    coco, wrong = args.data / "coco", 0
    with tempfile.TemporaryDirectory() as scratch:
        stay_on_loopback(scratch)
        from ray.cluster_utils import Cluster

        with Seaweed(Path(scratch, "store")) as store:
            store.upload((f"images/{p.name}", p) for p in sorted(coco.glob("images/*"))[:IMAGES])
            store.upload((path.name, path) for path in coco.glob("*.json"))
            cluster = Cluster(
                initialize_head=True, head_node_args=NODE | {"include_dashboard": False}
            )
            try:
                rounds = Rounds(store, cluster, scratch)
                expected = rounds.play("calm", None, None)[0]
                for seed in range(args.first, args.first + args.rounds):
                    fault, started = FAULTS[seed % len(FAULTS)], time.perf_counter()
                    rows, reruns = rounds.play(seed, fault, random.Random(seed))
                    wrong += not rows.equals(expected)
                    outcome = "the same" if rows.equals(expected) else "DIFFERENT"
                    took = f"{time.perf_counter() - started:.0f} s, {reruns} reruns"
                    print(f"{seed}: {fault}: {len(rows)} rows, {outcome} ({took})", flush=True)
            finally:
                cluster.shutdown()
    checks = Checks()
    checks.at_most(f"rounds of {args.rounds} with other rows", wrong, 0)
    checks.finish()


if __name__ == "__main__":
    main()
