export const $ = (id) => document.getElementById(id);

// Strings among the children become text nodes, so nothing that a user wrote is ever markup.
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const button = (text, onclick, ariaLabel = null) =>
  element("button", { type: "button", onclick, ariaLabel }, text);

export const marked = (pieces, tag) =>
  element("p", {}, ...pieces.map(([text, changed]) => (changed ? element(tag, {}, text) : text)));

export const imageOf = (entry, query = "") => `/api/photos/${entry.id}/image${query}`;

export async function api(path, method = "GET", body = undefined) {
  const asJson = body && !(body instanceof FormData);
  const answer = await fetch(`/api/${path}`, {
    method,
    body: asJson ? JSON.stringify(body) : body,
    headers: asJson ? { "Content-Type": "application/json" } : {},
  }).catch(() => Promise.reject(new Error("The server does not answer.")));
  const found = await answer.json().catch(() => ({}));
  if (answer.status === 401) $("sign-in").hidden = false;
  if (answer.ok) return found;
  throw new Error(found.detail?.[0]?.msg ?? found.detail ?? `The server failed (${answer.status}).`);
}

const underWay = new Set();

// Lists the work at the foot of the page until it ends, and then says what it returned, or why it failed.
// Work with the `key` of work that is still under way is not begun again.
export async function announcing(doing, work, key = {}) {
  if (underWay.has(key)) return;
  underWay.add(key);
  const item = element("li", {}, doing);
  $("problem").textContent = $("status").textContent = "";
  if (doing) $("pending").append(item);
  try {
    const said = await work();
    if (said) $("status").replaceChildren(...[said].flat());
  } catch (error) {
    $("problem").textContent = error.message;
  } finally {
    item.remove();
    underWay.delete(key);
  }
}

// The second click of a double click would do a thing twice, or to whatever has taken its place.
document.addEventListener("click", (event) => {
  if (event.detail < 2 || !event.target.closest("button")) return;
  event.preventDefault();
  event.stopPropagation();
}, true);

export function currentView() {
  const asked = location.hash.slice(1).split("?")[0];
  return ["history", "runs"].includes(asked) ? asked : "photo";
}

export function onSubmit(id, handle) {
  $(id).onsubmit = (event) => {
    event.preventDefault();
    handle($(id).elements);
  };
}

export function speak(text) {
  speechSynthesis.cancel();
  speechSynthesis.speak(Object.assign(new SpeechSynthesisUtterance(text), { lang: "en" }));
}
