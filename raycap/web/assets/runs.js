import { $, announcing, api, element, marked, onSubmit } from "./shared.js";

const fields = $("filters").elements;
let runs = [];
let latest = null;

function offer(select, values, withAll = false) {
  const options = values.map((value) => new Option(value, value, false, value === "jaccard"));
  select.replaceChildren(...(withAll ? [new Option("all", "")] : []), ...options);
}

function offerChoices() {
  const run = runs[fields.run.value];
  offer(fields.group, run.groups, true);
  offer(fields.ablation, run.ablations, true);
  offer(fields.metric, run.metrics);
  offer(fields.sort, [...run.metrics, "image_id", "group", "ablation"]);
}

function card(row, number) {
  const run = runs[number];
  const sides = [["original", "del"], ["ablated", "ins"]].map(([side, tag], n) => {
    const src = `/api/runs/${number}/rows/${row.number}/${side}`;
    const onerror = (event) => event.target.remove();
    const pictures = run.has_images ? [element("img", { src, onerror, alt: `The ${side} image`, loading: "lazy" })] : [];
    return element("div", {}, ...pictures, marked(row.marked[n], tag));
  });
  const scores = run.metrics.filter((name) => typeof row[name] === "number").map((name) => `${name} ${row[name].toFixed(2)}`);
  return element(
    "li",
    {},
    element("b", {}, row.ablation),
    element("small", {}, ` · group ${row.group} · ${row.file_name || row.image_id}`),
    element("div", { className: "pair" }, ...sides),
    element("small", {}, scores.join(" · ")),
  );
}

async function showPage(page) {
  const query = (latest = new URLSearchParams([...new FormData($("filters"))].filter(([, value]) => value)));
  const number = query.get("run");
  const found = await api(`runs/${number}/rows?${query}&page=${page}`);
  if (query !== latest) return;
  const [first, total] = [page * found.page_rows, found.total.toLocaleString("en")];
  $("rows").replaceChildren(...found.rows.map((row) => card(row, number)));
  $("count").textContent = found.total ? `Rows ${first + 1} to ${first + found.rows.length} of ${total}` : "No row fits.";
  Object.assign($("previous"), { disabled: !page, onclick: () => turnTo(page - 1) });
  Object.assign($("next"), { disabled: first + found.rows.length >= found.total, onclick: () => turnTo(page + 1) });
}

const turnTo = (page) => announcing("", () => showPage(page));

export async function showRuns() {
  if (runs.length || !(runs = await api("runs")).length) return;
  [$("no-runs").hidden, $("filters").hidden, $("pages").hidden] = [true, false, false];
  fields.run.replaceChildren(...runs.map((run, number) => new Option(run.name, number)));
  offerChoices();
  await showPage(0);
}

$("filters").onchange = (event) => {
  if (event.target === fields.run) offerChoices();
  turnTo(0);
};
onSubmit("filters", () => turnTo(0));
