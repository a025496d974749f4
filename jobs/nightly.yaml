# Has the captioner become worse?
#   raycap nightly jobs/nightly.yaml
#   raycap submit jobs/nightly.yaml --address http://127.0.0.1:8265
job: nightly
model: HuggingFaceTB/SmolVLM-256M-Instruct  # its revision is looked up each night
images: s3://YOUR-BUCKET/data/val2017.zip
instances: s3://YOUR-BUCKET/data/annotations_trainval2017.zip
captions: s3://YOUR-BUCKET/data/annotations_trainval2017.zip
out: s3://YOUR-BUCKET/results/nightly  # the history, the trend page, and a run for each night
limit: 2000

device: gpu
# gpu_type: L4
# gpus_per_actor: 0.5
# packages: [timm==1.0.20]
pools: {captioners: 4}

# Left out, the default gates apply. A tolerance is in the metric's own units.
gates:
  - {metric: cider, direction: higher, tolerance: 0.02}
  - {metric: chair_sentence, direction: lower, tolerance: 0.02}
  - {metric: duplicate, direction: lower, tolerance: 0.05}
  - {metric: "jaccard@background:blackout", direction: same, tolerance: 0.05}

# The verdict is posted here, or to $RAYCAP_WEBHOOK.
# webhook: https://chat.example.com/hooks/...
