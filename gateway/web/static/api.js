// Asking the server, with the token from the link.

import { $ } from "./dom.js";

const RETRY_MS = 1000;
const UNREACHABLE = "Cannot reach Kakehi.";

/** Move the token from the address bar to this origin's storage. */
export function keepToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token) {
    localStorage.token = token;
    history.replaceState(null, "", location.pathname);
  }
}

/** GET, or POST if there is a `body`. An error's message is for the reader. */
export async function ask(path, { body, signal } = {}) {
  const response = await fetch(`api/v1/${path}`, {
    method: body ? "POST" : "GET",
    headers: { authorization: `Bearer ${localStorage.token}` },
    body: JSON.stringify(body),
    signal,
  }).catch(() => Promise.reject(new Error(UNREACHABLE)));
  $("locked").hidden = response.status !== 401;
  if (!response.ok) throw new Error(await response.text());
  return body ? null : response.json();
}

export function complain(words) {
  $("trouble").textContent = words;
  $("trouble").hidden = !words;
}

/** Do `work` again and again, `ms` apart, until `signal` aborts. */
export async function repeat(work, ms, signal) {
  let failed = false;
  while (!signal.aborted) {
    try {
      await work();
      if (failed) complain("");
      failed = false;
    } catch (error) {
      if (signal.aborted) return;
      complain(`${error.message} Trying again…`);
      failed = true;
    }
    await new Promise((wake) => setTimeout(wake, failed ? RETRY_MS : ms));
  }
}

export const newId = () => crypto.randomUUID();
