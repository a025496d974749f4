import { addRegion, choose, chosenBoxes, resetRegions } from "./regions.js";
import { $, announcing, api, button, element, imageOf, marked, onSubmit, speak } from "./shared.js";

const WORD = /([\p{L}\p{N}]+(?:['’-][\p{L}\p{N}]+)*)/u;
let current = null;

// An answer that comes after another photo has been opened is dropped.
function about(entry, doing, tool, body, show) {
  return announcing(doing, async () => {
    const found = await api(`photos/${entry.id}/${tool}`, "POST", body);
    return entry === current ? show(found) : "";
  });
}

function showCaption(entry, caption) {
  const pieces = caption.split(WORD).map((piece, n) => {
    if (n % 2 === 0) return piece;
    return Object.assign(button(piece, () => showHeat(entry, (n - 1) / 2)), { ariaPressed: "false" });
  });
  $("caption").replaceChildren(...pieces);
}

function showHeat(entry, number) {
  return announcing("Hiding each part in turn. This takes a while…", async () => {
    entry.heat ??= api(`photos/${entry.id}/explain`, "POST");
    const found = await entry.heat.catch((error) => {
      entry.heat = null;
      throw error;
    });
    if (entry !== current) return "";
    if (found.caption !== $("caption").textContent) {
      showCaption(entry, found.caption);
      return "The model now captions this photo differently. Choose a word again.";
    }
    const { word, picture, drop, region } = found.words[number];
    const said = drop > 0
      ? `“${word}” depends most on ${region}: hiding it costs ${drop.toFixed(2)} nats.`
      : `“${word}” depends on no one part of the photo.`;
    Object.assign($("heat").firstChild, { src: picture, alt: `Heat map of ${word}` });
    $("heat").lastChild.textContent = said;
    $("heat").hidden = false;
    $("caption").querySelectorAll("button").forEach((b, n) => (b.ariaPressed = String(n === number)));
    return said;
  });
}

function addResult({ picture, fill, keep, caption, marked: [before, after] }) {
  const alt = `The photo, with ${fill} on ${keep ? "all but the chosen boxes" : "the chosen boxes"}`;
  const parts = [element("img", { src: picture, alt }), marked(before, "del"), marked(after, "ins")];
  $("results").prepend(element("li", {}, ...parts, button("Read aloud", () => speak(caption))));
}

function showStory(entry) {
  const cards = entry.sentences.map((sentence, n) =>
    element("li", {}, element("img", { src: imageOf(entry, `?side=360&place=${n}`), alt: `Photo ${n + 1}` }), sentence),
  );
  $("sentences").replaceChildren(...cards);
  $("status").textContent = "The story is ready.";
}

export async function openEntry(entry) {
  current = entry;
  location.hash = "photo";
  [$("story").hidden, $("work").hidden, $("heat").hidden] = [!entry.sentences, !!entry.sentences, true];
  if (entry.sentences) return showStory(entry);
  Object.assign($("image"), { src: imageOf(entry), alt: entry.name });
  showCaption(entry, entry.caption);
  resetRegions(entry.size);
  $("results").replaceChildren();
  const results = await api(`history/${entry.id}`).catch(() => []);
  if (entry !== current) return;
  results.forEach(addResult);
  return about(entry, `Caption: ${entry.caption} Looking for objects and text…`, "regions", undefined, (found) => {
    found.objects.forEach((region) => addRegion("object", region));
    found.text.forEach((region) => addRegion("text", region));
    return `Objects found: ${found.objects.length}. Lines of text: ${found.text.length}.`;
  });
}

export function closeEntry(id) {
  if (id && id !== current?.id) return;
  current = null;
  $("story").hidden = $("work").hidden = true;
}

async function upload(files) {
  if (!files.length) return;
  const [form, isStory] = [new FormData(), files.length > 1];
  for (const file of files) form.append(isStory ? "images" : "image", file);
  let entry;
  await announcing(isStory ? "Telling a story…" : "Captioning…", async () => {
    entry = await api(isStory ? "story" : "caption", "POST", form);
    if (!entry.id) throw new Error("The explorer needs cookies, to know which photos are yours.");
  });
  $("upload").value = "";
  if (entry?.id) openEntry(entry);
}

$("upload").onchange = () => upload([...$("upload").files]);
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  upload([...event.dataTransfer.files]);
};
$("speak").onclick = () => speak($("caption").textContent);
$("speak-story").onclick = () => speak(current.sentences.join(" "));

onSubmit("hide", ({ fill, keep }) => {
  const boxes = chosenBoxes();
  if (!boxes.length) return ($("problem").textContent = "Choose or draw a box first.");
  about(current, "Captioning again…", "hide", { boxes, fill: fill.value, keep: keep.checked }, (found) => {
    addResult(found);
    $("results").firstChild.scrollIntoView({ block: "nearest" });
    return `New caption: ${found.caption}`;
  });
});

onSubmit("find", ({ phrase }) =>
  about(current, "Looking…", "ground", { phrase: phrase.value }, (found) => {
    const added = addRegion("phrase", found);
    choose((region) => region === added);
    const [x, y, width, height] = found.box.map(Math.round);
    return `Found at x ${x}, y ${y}, ${width} by ${height} pixels, and chosen.`;
  }),
);
