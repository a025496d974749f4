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

// Says what is going on, and then what `work` returns, or why it failed.
export async function announcing(doing, work) {
  $("problem").textContent = "";
  $("status").textContent = doing;
  try {
    $("status").textContent = (await work()) ?? "";
  } catch (error) {
    $("status").textContent = "";
    $("problem").textContent = error.message;
  }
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
