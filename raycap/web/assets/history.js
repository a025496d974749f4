import { closeEntry, openEntry } from "./photo.js";
import { $, announcing, api, button, element, imageOf } from "./shared.js";

const PAGE = 50;
// After a deletion the next photo's button lies under the pointer.
const SETTLE_MS = 500;
let settled = 0;

function card(entry) {
  return element(
    "li",
    { entry: entry.id },
    element("small", {}, `${entry.name} · ${new Date(entry.created).toLocaleString()}`),
    element("img", { src: imageOf(entry, "?side=360"), alt: "", loading: "lazy" }),
    element("p", {}, entry.caption ?? entry.sentences.join(" ")),
    button("Open", () => openEntry(entry), `Open ${entry.name}`),
    " ",
    button("Delete", (click) => (!click.detail || performance.now() > settled) && forget(entry.id), `Delete ${entry.name}`),
  );
}

function forget(id) {
  return announcing("Deleting…", async () => {
    await api(id ? `history/${id}` : "history", "DELETE");
    closeEntry(id);
    await showHistory();
    settled = performance.now() + SETTLE_MS;
    $("forget-all").focus({ preventScroll: true });
    return "Deleted.";
  }, "delete");
}

export async function showHistory(page = 0) {
  const entries = await api(`history?page=${page}`);
  const shown = page ? [...$("entries").children] : [];
  const fresh = entries.filter((entry) => !shown.some((item) => item.entry === entry.id));
  const [before, after] = [[...$("entries").children], [...shown, ...fresh.map(card)]];
  // Drawing the same list again would swallow a click that is under way.
  if (before.map((item) => item.entry).join() !== after.map((item) => item.entry).join()) $("entries").replaceChildren(...after);
  $("older").hidden = entries.length < PAGE;
  $("older").onclick = () => announcing("Loading…", () => showHistory(page + 1), "older");
  return entries.length || page ? "" : "There is nothing here yet.";
}

$("forget-all").onclick = () => confirm("Delete all of this browser's photos and results?") && forget();
