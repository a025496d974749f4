"""Summary and report for a million rows: the 2016 study's pairs, repeated under new ids."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.checks import Checks
from benchmarks.measuring import RAYCAP, measure, parser
from raycap.workflows.study.report.gallery import PICTURE_BYTES

ROWS, ABLATIONS = 1_000_000, 10


def write_large_run(data, out):
    """Returns what scoring it took."""
    pairs = pd.read_csv(data / "study-2016" / "text_pairs.csv.gz")
    rows = pairs[["original", "ablated"]].sample(ROWS, replace=True, random_state=0)
    image, kind = np.divmod(np.arange(ROWS), ABLATIONS)
    fills = ("blackout", "gaussian", "median")
    names = [f"{region}:{fill}" for region in ("text", "shifted", "background") for fill in fills]
    rows = rows.assign(
        image_id=image,
        ablation=np.array([*names, "noise"])[kind],
        group=np.array(["A", "B", "C"])[image % 3],
        area=(1 + image % 97) / 1000,
    )
    rows.to_parquet(source := out.with_name("pairs.parquet"))
    return measure([*RAYCAP, "score", source, "--out", out, "--metrics", "jaccard"])


def main():
    data, checks = parser(__doc__).parse_args().data, Checks()
    with tempfile.TemporaryDirectory() as scratch:
        scoring = write_large_run(data, out := Path(scratch, "out"))
        again = measure([*RAYCAP, "report", out], every=1)
        size = (out / "report.html").stat().st_size
    print(f"score {scoring.seconds:.0f} s; report {again.seconds:.0f} s, {again.driver_gb:.1f} GB")
    checks.at_most("report with a full gallery of pictures, MB", (size + PICTURE_BYTES) / 1e6, 15)
    checks.finish()


if __name__ == "__main__":
    main()
