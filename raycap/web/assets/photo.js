import { addRegion, choose, chosenBoxes, resetRegions } from "./regions.js";
import { resultCard } from "./results.js";
import { $, announcing, api, button, currentView, element, imageOf, onSubmit, speak } from "./shared.js";

const WORD = /([\p{L}\p{N}]+(?:['’-][\p{L}\p{N}]+)*)/u;
let current = null;
// Of the open photo: its heat maps, the word that is chosen, and the results that are on the page.
let [heat, chosenWord, shown] = [null, 0, new Map()];

const isOpen = (entry) => entry.id === current?.id;
const readyElsewhere = (entry) => [`${entry.name} is ready. `, button("Open", () => openEntry(entry))];

// The server keeps each result, so one for a photo that is not open shows when that is opened.
function about(entry, doing, tool, body, then) {
  return announcing(`${doing} (${entry.name})`, async () => {
    const found = await api(`photos/${entry.id}/${tool}`, "POST", body);
    if (!isOpen(entry)) return readyElsewhere(entry);
    return then(found, showResult(found));
  }, JSON.stringify([entry.id, tool, body]));
}

// Returns its card or its region. A result can come both as an answer and from the history.
function showResult(result) {
  const key = JSON.stringify(result);
  if (!shown.has(key)) {
    if (result.kind === "explain") heat = result;
    shown.set(key, result.kind === "ground" ? addRegion("phrase", result) : result.marked && resultCard(result));
  }
  if (result.marked) $("results").prepend(shown.get(key));
  return shown.get(key);
}

function showCaption(entry, caption) {
  const pieces = caption.split(WORD).map((piece, n) => {
    if (n % 2 === 0) return piece;
    return Object.assign(button(piece, () => chooseWord(entry, (n - 1) / 2)), { ariaPressed: "false" });
  });
  $("caption").replaceChildren(...pieces);
}

function chooseWord(entry, number) {
  chosenWord = number;
  if (heat) return announcing("", () => showHeat(entry));
  return about(entry, "Hiding each part in turn. This takes a while…", "explain", undefined, () => showHeat(entry));
}

function showHeat(entry) {
  if (heat.caption !== $("caption").textContent) {
    showCaption(entry, heat.caption);
    return "The model now captions this photo differently. Choose a word again.";
  }
  if (!heat.words[chosenWord]) return "";
  const { word, picture, drop, region } = heat.words[chosenWord];
  const said = drop > 0
    ? `“${word}” depends most on ${region}: hiding it costs ${drop.toFixed(2)} nats.`
    : `“${word}” depends on no one part of the photo.`;
  Object.assign($("heat").firstChild, { src: picture, alt: `Heat map of ${word}` });
  $("heat").lastChild.textContent = said;
  $("heat").hidden = false;
  $("caption").querySelectorAll("button").forEach((b, n) => (b.ariaPressed = String(n === chosenWord)));
  return said;
}

async function newCaption(found, card) {
  await card.querySelector("img").decode();
  if (currentView() === "photo") card.scrollIntoView({ block: "nearest" });
  return `New caption: ${found.caption}`;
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
  [heat, chosenWord, shown] = [null, 0, new Map()];
  if (entry.sentences) return showStory(entry);
  Object.assign($("image"), { src: imageOf(entry), alt: entry.name });
  showCaption(entry, entry.caption);
  resetRegions(entry.size);
  $("results").replaceChildren();
  const opened = shown;
  const results = await api(`history/${entry.id}`).catch(() => []);
  if (opened !== shown) return;
  results.forEach(showResult);
  if (heat) {
    const drops = heat.words.map((word) => word.drop);
    chosenWord = drops.indexOf(Math.max(...drops));
    showHeat(entry);
  }
  return announcing(`Looking for objects and text… (${entry.name})`, async () => {
    const found = await api(`photos/${entry.id}/regions`, "POST");
    if (opened !== shown) return "";
    found.objects.forEach((region) => addRegion("object", region));
    found.text.forEach((region) => addRegion("text", region));
    return `Caption: ${entry.caption} Objects found: ${found.objects.length}. Lines of text: ${found.text.length}.`;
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
  const before = current;
  $("upload").value = "";
  await announcing(isStory ? "Telling a story…" : `Captioning… (${files[0].name})`, async () => {
    const entry = await api(isStory ? "story" : "caption", "POST", form);
    if (!entry.id || entry.stored === false) throw new Error("The explorer needs cookies, to know which photos are yours.");
    if (currentView() !== "photo" || current !== before) return readyElsewhere(entry);
    openEntry(entry);
  });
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
  about(current, "Captioning again…", "hide", { boxes, fill: fill.value, keep: keep.checked }, newCaption);
});

onSubmit("write", ({ word }) =>
  about(current, "Writing, and captioning again…", "write", { word: word.value, box: chosenBoxes().at(-1) }, newCaption),
);

onSubmit("find", ({ phrase }) =>
  about(current, "Looking…", "ground", { phrase: phrase.value }, (found, added) => {
    choose((region) => region === added);
    const [x, y, width, height] = found.box.map(Math.round);
    return `Found at x ${x}, y ${y}, ${width} by ${height} pixels, and chosen.`;
  }),
);
