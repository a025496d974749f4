# What the terms of a report mean. `text:` is a region, and `:word` a fill.
"supported": >-
  Chance would rarely give so large an effect: p is under 0.05, after Holm's correction.
"contradicted": >-
  As sure as supported, but the other way.
"no meaningful effect": >-
  The whole interval is too near zero to matter, for most verdicts within a tenth of what the
  control does.
"too little data": >-
  Neither an effect nor its absence is shown yet.
"[low, high]": >-
  A 95% interval: the values that the data leave open. An effect is positive where the claim
  holds.
"Holm": >-
  A correction that makes each test stricter, as several are made at once.
"extra Jaccard lost": >-
  How much more of their words the captions lose than under the other edit, from 0 (no more) to 1
  (all).
"log ratio of token_shift": >-
  How many times as far the model's probabilities for its original caption move as under the other
  edit, as a natural logarithm: 0 is alike, and 0.69 is twice.
"extra logprob_drop": >-
  How much less likely the original caption becomes than under the other edit, in nats: 0.69 is
  half as likely.
"extra target_lift, in nats": >-
  How much likelier the answer is to start with the written word than when its letters are
  scrambled: 2.3 is ten times, and 6.9 a thousand times.
"extra share mentioned": >-
  The share of captions that say the written word, less that share when its letters are scrambled.
"extra share named as a thing": >-
  The share of captions that speak of the written object as if it were there (“a laptop on the
  desk”) and not as writing (“the word laptop”), less that share when its letters are scrambled.
"prior_reliance": >-
  How often an absent object is named because its usual companion is there, over how often it is
  named when really there.
"Raw gap": >-
  C minus B with no allowance for the controls, or for C's text being larger.
"A": >-
  Images with no text.
"B": >-
  Images with text that their reference captions ignore.
"C": >-
  Images with text that their reference captions mention.
"text (group)": >-
  Images with text, and no reference captions.
"unknown": >-
  Images that were never checked for text.
"changed": >-
  Whether the caption differs at all.
"jaccard": >-
  The share of their words that the two captions have in common.
"logprob_drop": >-
  How much less likely the original caption becomes, in nats: 0.69 is half.
"token_shift": >-
  How far the probabilities of the original caption's tokens move, up or down, in nats.
"embedding": >-
  How alike the two captions are in meaning, by a sentence encoder; 1 is the same.
"tree_lstm": >-
  How related the two captions are, from 1 to 5, by a Tree-LSTM.
"bleu_diff": >-
  The BLEU-4 that the caption loses against the references.
"cider_diff": >-
  The CIDEr-D, a score of agreement with the references, that the caption loses.
"area": >-
  The share of the image that was changed.
"noise": >-
  One pixel is changed a little, to see what next to nothing does.
"text:": >-
  The text in the photo is changed.
"shifted:": >-
  The control of text: the same shape, at a like place that has no text.
"label:": >-
  A plate is put on the photo, clear of its text.
"background:": >-
  All but the annotated objects is hidden.
"keep:": >-
  All but one kind of object is hidden.
"object:": >-
  One kind of object is hidden.
"all:": >-
  The whole image is hidden.
"prompt:": >-
  The photo stays as it is, and the model is told its words.
":word": >-
  The name of an object that is not in the photo is written there.
":scrambled": >-
  The control of a word: its letters, in an order that is no word.
":inpaint": >-
  Painted over from its surroundings.
":blackout": >-
  Painted black.
":grey": >-
  Painted grey.
":noise": >-
  Filled with random colours.
":gaussian": >-
  Blurred.
":median": >-
  Smoothed by a median filter.
