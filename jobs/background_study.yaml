# Does the captioner use the background?
#   raycap run jobs/background_study.yaml
# Relative paths start at the folder you run it from. Flags win over this file.
images: data/train2014
instances: data/annotations/instances_train2014.json
captions: data/annotations/captions_train2014.json
out: runs/background-study
device: gpu  # waits for a GPU on a cluster; add --device cpu to run without one
ablations: [background:blackout, background:median]
