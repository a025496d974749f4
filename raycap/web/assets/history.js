import { closeEntry, openEntry } from "./photo.js";
import { $, announcing, api, button, element, imageOf } from "./shared.js";

const PAGE = 50;

function card(entry) {
  return element(
    "li",
    {},
    element("small", {}, `${entry.name} · ${new Date(entry.created).toLocaleString()}`),
    element("img", { src: imageOf(entry, "?side=360"), alt: "", loading: "lazy" }),
    element("p", {}, entry.caption ?? entry.sentences.join(" ")),
    button("Open", () => openEntry(entry), `Open ${entry.name}`),
    " ",
    button("Delete", () => forget(entry.id), `Delete ${entry.name}`),
  );
}

function forget(id) {
  return announcing("Deleting…", async () => {
    await api(id ? `history/${id}` : "history", "DELETE");
    closeEntry(id);
    await showHistory();
    $("forget-all").focus();
    return "Deleted.";
  });
}

export async function showHistory(page = 0) {
  const entries = await api(`history?page=${page}`);
  $("entries")[page ? "append" : "replaceChildren"](...entries.map(card));
  $("older").hidden = entries.length < PAGE;
  $("older").onclick = () => announcing("Loading…", () => showHistory(page + 1));
  return entries.length || page ? "" : "There is nothing here yet.";
}

$("forget-all").onclick = () => confirm("Delete all of this browser's photos and results?") && forget();
