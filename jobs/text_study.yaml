# Does the captioner use the text in an image?
#   raycap run jobs/text_study.yaml
# Relative paths start at the folder you run it from. Flags win over this file.
images: data/train2014
text: data/cocotext.v2.zip
captions: data/annotations/captions_train2014.json    # splits text images into groups B and C
instances: data/annotations/instances_train2014.json  # lets each control sit on objects as its text does
out: runs/text-study
device: gpu  # waits for a GPU on a cluster; add --device cpu to run without one
ablations: [text:inpaint, text:blackout, text:gaussian, text:median]
