# Does the captioner say "sink" because it sees one, or because "toilet" is usually followed by it?
#   raycap run jobs/false_correlation.yaml --categories toilet,clock
# Relative paths start at the folder you run it from. Flags win over this file.
images: data/val2017
instances: data/annotations/instances_val2017.json
captions: data/annotations/captions_val2017.json
out: runs/false-correlation
device: gpu  # waits for a GPU on a cluster; add --device cpu to run without one

# The training captions, or priors stored by `raycap priors`. Default: the references above.
# priors: data/annotations/captions_train2017.json

# What * stands for, and which images are taken. Default: every category and image.
# categories: [toilet, clock]
# lacks: [sink]

ablations:
  - keep=*:median      # only the object stays sharp: do its companion words stay too?
  - keep=*:blackout    # prior_reliance, with the cue kept
  - object=*:blackout  # prior_reliance, with the cue hidden
  - object=*:inpaint   # the reverse test: is it still named?
  - all:blackout       # the blind baseline's blank image
