// The boxes over the photo, and the checkboxes and number fields that stand for them.
import { $, element } from "./shared.js";

const [MIN_DRAG, SMALL_BOX] = [5, 40];
const fields = [...$("own").querySelectorAll("input")];
let regions = [];
let size = [1, 1];

function ownBox() {
  const box = fields.map((field) => field.valueAsNumber || 0);
  return box[2] > 0 && box[3] > 0 ? [box] : [];
}

export const chosenBoxes = () => [...regions.filter((r) => r.input.checked).map((r) => r.box), ...ownBox()];

function outline({ box, label, region, chosen }) {
  const made = element("div", { className: chosen ? "chosen" : "", region }, element("span", { region }, label));
  const [left, top, width, height] = box.map((value, n) => `${(100 * value) / size[n % 2]}%`);
  Object.assign(made.style, { left, top, width, height });
  return made;
}

function draw(dragged = null) {
  const boxes = [
    ...regions.map((region) => ({ ...region, region, chosen: region.input.checked && !dragged })),
    ...(dragged ? [dragged] : ownBox()).map((box) => ({ box, label: "your box", chosen: true })),
  ];
  // Smaller boxes come later and so lie on top, or they could not be clicked.
  boxes.sort((a, b) => b.box[2] * b.box[3] - a.box[2] * a.box[3]);
  $("boxes").replaceChildren(...boxes.map(outline));
  layOutLabels();
}

const meet = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;

// Each label goes where it covers no other label and no small box. With no such place it is left out.
export function layOutLabels() {
  const frame = $("image").getBoundingClientRect();
  const outlines = [...$("boxes").children].reverse();
  const taken = outlines.map((box) => box.getBoundingClientRect()).filter((box) => box.height < SMALL_BOX);
  for (const made of outlines) {
    const label = Object.assign(made.firstChild, { hidden: false });
    const [box, { width, height }] = [made.getBoundingClientRect(), label.getBoundingClientRect()];
    const within = Math.max(frame.left, Math.min(box.left, frame.right - width));
    const places = [[within, box.top], [within, box.top - height], [within, box.bottom], [box.right, box.top], [box.left - width, box.top]];
    const free = places
      .map(([left, top]) => ({ left, top, right: left + width, bottom: top + height }))
      .filter((at) => at.left >= frame.left && at.right <= frame.right + 1 && at.top >= frame.top && at.bottom <= frame.bottom + 1)
      .find((at) => !taken.some((other) => meet(at, other)));
    label.hidden = !free;
    if (!free) continue;
    taken.push(free);
    Object.assign(label.style, { left: `${free.left - box.left - made.clientLeft}px`, top: `${free.top - box.top - made.clientTop}px` });
  }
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
  const input = element("input", { type: "checkbox", onchange: () => draw() });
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

// The choice changes only when the pointer is lifted. A touch that scrolls the page is cancelled.
$("stage").onpointerdown = (down) => {
  const [stage, start, clicked] = [$("stage"), pixelAt(down), down.target.region];
  const moves = (to) => [Math.abs(to.clientX - down.clientX), Math.abs(to.clientY - down.clientY)];
  const boxTo = (end) => [...start.map((v, n) => Math.min(v, end[n])), ...start.map((v, n) => Math.abs(v - end[n]))];
  stage.setPointerCapture(down.pointerId);
  stage.onpointermove = (move) => Math.min(...moves(move)) > MIN_DRAG && draw(boxTo(pixelAt(move)));
  stage.onpointerup = (up) => {
    if (Math.max(...moves(up)) <= MIN_DRAG) {
      choose((region) => region === clicked);
    } else if (Math.min(...moves(up)) > MIN_DRAG) {
      choose(() => false);
      boxTo(pixelAt(up)).forEach((value, n) => (fields[n].value = value));
    }
  };
  stage.onlostpointercapture = () => {
    stage.onpointermove = stage.onpointerup = null;
    draw();
  };
};
new ResizeObserver(layOutLabels).observe($("image"));
$("own").oninput = () => draw();
$("all-objects").onclick = () => choose((region) => region.kind === "object");
$("no-regions").onclick = () => choose(() => false);
