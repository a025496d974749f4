"""The options of `story`."""

from raycap.options import Command, option
from raycap.spec import JobSpec, ModelSpec, OptionalLocation, OptionalNames


class StorySpec(JobSpec, ModelSpec):
    """Tell a story over each sequence of photos, and test whether it follows them."""

    stories: OptionalLocation = option(None, "VIST's JSON, or a list. Default: by folder.", "FILE")
    tiers: OptionalNames = option(None, "isolation, sequence, story. Default: all.", "T,U")
    strategies: OptionalNames = option(None, "beam, greedy, no-repeat, grounded (all).", "S,T")
    probes: OptionalNames = option(None, "blank, swap, shuffle (all), or none.", "P,Q")
    caption_text: OptionalLocation = option(None, "Captions, to find visual words in.", "FILE")
    story_text: OptionalLocation = option(None, "Story sentences, to set against them.", "FILE")


COMMANDS = {"story": Command(StorySpec, "story")}
