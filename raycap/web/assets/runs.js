import { $, api, button, element, marked, onSubmit } from "./shared.js";

const fields = $("filters").elements;
let runs = [];
let latest = null;
let remembered = "";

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

function pair(row, number, large) {
  const sides = [["original", "del"], ["ablated", "ins"]].map(([side, tag], n) => {
    const src = `/api/runs/${number}/rows/${row.number}/${side}${large ? "?large=true" : ""}`;
    const onerror = (event) => event.target.remove();
    const onclick = () => large || enlarge(row, number);
    const image = element("img", { src, onerror, onclick, alt: `The ${side} image`, loading: "lazy" });
    return element("div", {}, ...(runs[number].has_images ? [image] : []), marked(row.marked[n], tag));
  });
  const scores = runs[number].metrics.filter((name) => typeof row[name] === "number").map((name) => `${name} ${row[name].toFixed(2)}`);
  return [
    element("b", {}, row.ablation),
    element("small", {}, ` · group ${row.group} · ${row.file_name || row.image_id}`),
    element("div", { className: "pair" }, ...sides),
    element("small", {}, `${row.outline} ${scores.join(" · ")} `),
  ];
}

function enlarge(row, number) {
  $("large").replaceChildren(element("p", {}, button("Close", () => $("large").close())), ...pair(row, number, true));
  $("large").showModal();
}

// The address holds the run, the filters and the page, so that reloading and Back keep them.
const asked = () => new URLSearchParams(location.hash.split("?")[1] ?? remembered);

function turnTo(page) {
  const query = new URLSearchParams([...new FormData($("filters"))].filter(([, value]) => value));
  if (page) query.set("page", page + 1);
  location.hash = `runs?${query}`;
}

function fillForm(query) {
  fields.run.value = query.get("run") in runs ? query.get("run") : 0;
  offerChoices();
  for (const name of ["word", "least", "most"]) fields[name].value = query.get(name) ?? "";
  for (const select of [fields.group, fields.ablation, fields.metric, fields.sort]) {
    if ([...select.options].some((option) => option.value === query.get(select.name))) select.value = query.get(select.name);
  }
  fields.descending.checked = query.has("descending");
}

export async function showRuns() {
  if (!runs.length && !(runs = await api("runs")).length) return;
  [$("no-runs").hidden, $("filters").hidden, $("pages").hidden] = [true, false, false];
  if (!fields.run.length) fields.run.replaceChildren(...runs.map((run, number) => new Option(run.name, number)));
  fillForm((remembered = asked()));
  const query = (latest = new URLSearchParams([...new FormData($("filters"))].filter(([, value]) => value)));
  const [number, page] = [fields.run.value, Math.max(0, parseInt(remembered.get("page")) - 1 || 0)];
  const found = await api(`runs/${number}/rows?${query}&page=${page}`);
  if (query !== latest) return;
  const [first, total] = [found.page * found.page_rows, found.total.toLocaleString("en")];
  const card = (row) => element("li", {}, ...pair(row, number, false), button("Enlarge", () => enlarge(row, number)));
  $("rows").replaceChildren(...found.rows.map(card));
  $("count").textContent = found.total ? `Rows ${first + 1} to ${first + found.rows.length} of ${total}` : "No row fits.";
  Object.assign($("previous"), { disabled: !found.page, onclick: () => turnTo(found.page - 1) });
  Object.assign($("next"), { disabled: first + found.rows.length >= found.total, onclick: () => turnTo(found.page + 1) });
}

$("filters").onchange = (event) => {
  if (event.target === fields.run) offerChoices();
  const before = location.hash;
  turnTo(0);
  // They were for the rows that are being replaced.
  if (location.hash !== before) $("previous").onclick = $("next").onclick = null;
};
onSubmit("filters", () => turnTo(0));
