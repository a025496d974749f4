from typing import Annotated

import raycap
from raycap.cli.options import AsJson, option


def command(
    out: Annotated[str, option("DIR", "Where it is stored. Default: raycap-demo.")] = "raycap-demo",
    as_json: AsJson = False,
) -> None:
    """Run the real study on a few photos with signs drawn in, in about a minute."""
    from raycap.cli import printing

    printing.job_result(lambda: raycap.demo(out), printing.summary, as_json)
