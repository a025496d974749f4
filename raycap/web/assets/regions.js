// The boxes over the photo, and the checkboxes and number fields that stand for them.
import { $, element } from "./shared.js";

const LEAST_DRAG = 5;
const fields = [...$("own").querySelectorAll("input")];
let regions = [];
let size = [1, 1];

function ownBox() {
  const box = fields.map((field) => field.valueAsNumber || 0);
  return box[2] > 0 && box[3] > 0 ? [box] : [];
}

export const chosenBoxes = () => [...regions.filter((r) => r.input.checked).map((r) => r.box), ...ownBox()];

function outline(box, chosen, label) {
  const made = element("div", { className: chosen ? "chosen" : "" }, element("span", {}, label));
  const [left, top, width, height] = box.map((value, n) => `${(100 * value) / size[n % 2]}%`);
  // Smaller boxes lie on top, or they could not be clicked.
  const zIndex = Math.round(1000 * (1 - (box[2] * box[3]) / (size[0] * size[1])));
  Object.assign(made.style, { left, top, width, height, zIndex });
  return made;
}

function draw() {
  $("boxes").replaceChildren(
    ...regions.map((region) => Object.assign(outline(region.box, region.input.checked, region.label), { region })),
    ...ownBox().map((box) => outline(box, true, "your box")),
  );
}

export function choose(test) {
  for (const region of regions) region.input.checked = test(region);
  for (const field of fields) field.value = "";
  draw();
}

export function resetRegions(photoSize) {
  [regions, size] = [[], photoSize];
  $("regions").replaceChildren();
  choose(() => false);
}

export function addRegion(kind, { label, box }) {
  const input = element("input", { type: "checkbox", onchange: draw });
  const region = { kind, box, input, label: kind === "object" ? label : `${kind} “${label}”` };
  regions.push(region);
  $("regions").append(element("label", {}, input, " ", region.label));
  draw();
  return region;
}

function pixelAt(event) {
  const frame = $("image").getBoundingClientRect();
  const shares = [(event.clientX - frame.left) / frame.width, (event.clientY - frame.top) / frame.height];
  return shares.map((share, n) => Math.round(Math.min(1, Math.max(0, share)) * size[n]));
}

$("stage").onpointerdown = (down) => {
  const [start, clicked] = [pixelAt(down), down.target.region];
  let dragged = false;
  $("stage").setPointerCapture(down.pointerId);
  $("stage").onpointermove = (move) => {
    dragged ||= Math.hypot(move.clientX - down.clientX, move.clientY - down.clientY) > LEAST_DRAG;
    if (!dragged) return;
    const end = pixelAt(move);
    const box = [...start.map((v, n) => Math.min(v, end[n])), ...start.map((v, n) => Math.abs(v - end[n]))];
    for (const region of regions) region.input.checked = false;
    fields.forEach((field, n) => (field.value = box[n]));
    draw();
  };
  $("stage").onlostpointercapture = () => {
    $("stage").onpointermove = null;
    if (!dragged) choose((region) => region === clicked);
  };
};
$("own").oninput = draw;
$("all-objects").onclick = () => choose((region) => region.kind === "object");
$("no-regions").onclick = () => choose(() => false);
