# Does OCR help captioning? Each image with text is captioned with and without its words in the prompt.
#   raycap run jobs/ocr_helps.yaml
images: data/val2017.zip
captions: data/annotations_trainval2017.zip  # for CIDEr-D, and to tell group B from C
ocr: true  # with `text:` as well, the words are the annotators', which gives the most that OCR could add
out: runs/ocr-helps
device: gpu  # waits for a GPU on a cluster; add --device cpu to run without one
ablations: [prompt:words]
words_prompt: 'The image shows the text "{words}". {prompt}'
