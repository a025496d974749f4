// The card that shows what came of hiding boxes, or of writing a word.
import { button, element, marked, speak } from "./shared.js";

function place(boxes) {
  const [x, y, width, height] = boxes[0].map(Math.round);
  return boxes.length > 1 ? `${boxes.length} boxes` : `the box at x ${x}, y ${y}, ${width} by ${height}`;
}

function reading({ said_before: saidBefore, mentioned, believed, scrambled }) {
  if (saidBefore) return "The caption said this word already, so it shows nothing.";
  if (!mentioned) return "The caption does not say the word.";
  const how = believed ? "as if the thing were there" : "as writing";
  return `The caption says the word, ${how}. With its letters scrambled, it ${scrambled.mentioned ? "does too" : "does not"}.`;
}

export function resultCard(result) {
  const { picture, fill, keep, word, boxes, caption, marked: [before, after] } = result;
  const done = word ? `“${word}” written in ${place(boxes)}` : `${fill} on ${keep ? "all but " : ""}${place(boxes)}`;
  return element(
    "li",
    {},
    element("small", {}, done),
    element("img", { src: picture, alt: `The photo, with ${done}` }),
    marked(before, "del"),
    marked(after, "ins"),
    ...(word ? [element("p", {}, element("b", {}, reading(result)))] : []),
    button("Read aloud", () => speak(caption)),
  );
}
