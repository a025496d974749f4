import { showHistory } from "./history.js";
import { layOutLabels } from "./regions.js";
import { showRuns } from "./runs.js";
import { $, announcing, api, currentView, onSubmit } from "./shared.js";

const LOADERS = { history: showHistory, runs: showRuns };

function route() {
  const view = currentView();
  for (const section of document.querySelectorAll("section")) section.hidden = section.id !== `${view}-view`;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${view}` ? "page" : null;
  if (view === "photo") layOutLabels();
  else announcing("", () => LOADERS[view]());
}

async function listFills() {
  $("fills").replaceChildren(...(await api("fills")).map((name) => new Option(name)));
}

onSubmit("sign-in", ({ token }) =>
  announcing("", async () => {
    await api("sign-in", "POST", { token: token.value });
    $("sign-in").hidden = true;
    route();
    await listFills();
  }),
);
window.onhashchange = route;
route();
listFills().catch(() => {}); // also shows the sign-in form, if the server has a token
