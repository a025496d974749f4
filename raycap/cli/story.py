from typing import Annotated, Any

import raycap
from raycap.cli.options import (
    AsJson,
    Spec,
    Text,
    checked,
    compute_options,
    job_options,
    local_model_options,
    option,
    taking,
)


def _telling(
    stories: Annotated[Text, option("FILE", "VIST's JSON, or a list. Default: by folder.")] = None,
    tiers: Annotated[Text, option("T,U", "isolation, sequence, story. Default: all.")] = None,
    strategies: Annotated[Text, option("S,T", "beam, greedy, no-repeat, grounded (all).")] = None,
    probes: Annotated[Text, option("P,Q", "blank, swap, shuffle (all), or none.")] = None,
    caption_text: Annotated[Text, option("FILE", "Captions, to find visual words in.")] = None,
    story_text: Annotated[Text, option("FILE", "Story sentences, to set against them.")] = None,
) -> None: ...


@taking(job_options, _telling, local_model_options, compute_options)
def command(spec: Spec = None, as_json: AsJson = False, **options: Any) -> None:
    """Tell a story over each sequence of photos, and test whether it follows them."""
    from raycap.cli import printing

    def show(summary: dict[str, Any]) -> None:
        from raycap.report.storyboard import story_tables

        for table in story_tables(summary):
            printing.report_table(table)
        lacking = summary["with_missing_photos"]
        print(f"{summary['sequences']:,} photo sequences, {lacking:,} with photos missing")
        printing.errors(summary, "tellings")

    settings = checked("StorySpec", spec, options)
    printing.job_result(lambda: raycap.story(settings), show, as_json)
