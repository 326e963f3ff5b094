// The page: which conversation and tab it shows. Both stand in the address, so a reload keeps them.

import { watchActivity } from "./activity.js";
import { ask, keepToken, newId, repeat } from "./api.js";
import { Transcript } from "./chat.js";
import { Composer } from "./composer.js";
import { $, el, fill } from "./dom.js";

const LIST_MS = 10_000;

const composer = new Composer(() => list().catch(() => {}));
let transcript = null;
let watching = new AbortController();

function place() {
  const given = new URLSearchParams(location.hash.slice(1));
  const chat = given.get("chat") ?? localStorage.chat ?? "";
  return {
    chat: /^[\w-]{1,64}$/.test(chat) ? chat : newId(),
    tab: given.get("tab") === "activity" ? "activity" : "chat",
  };
}

const link = (chat, tab = "chat") => `#chat=${chat}` + (tab === "chat" ? "" : `&tab=${tab}`);

function show() {
  keepToken();
  const { chat, tab } = place();
  localStorage.chat = composer.chat = chat;
  history.replaceState(null, "", link(chat, tab));
  document.body.classList.remove("choosing");
  for (const name of ["chat", "activity"]) {
    $(name).hidden = name !== tab;
    $(`${name}-tab`).ariaSelected = name === tab;
  }
  if (transcript?.chat !== chat) transcript = new Transcript(chat);
  watch();
}

// A hidden page asks for nothing: a browser has only six connections to share among its tabs.
function watch() {
  watching.abort();
  if (document.hidden) return;
  const { signal } = (watching = new AbortController());
  repeat(() => transcript.follow(signal), 0, signal);
  repeat(list, LIST_MS, signal);
  if (!$("activity").hidden) watchActivity(signal);
}

async function list() {
  const { chats, commands } = await ask("chats");
  composer.commands = commands;
  const entries = chats.map(({ id, title }) => {
    const entry = el("a", title || "Untitled");
    Object.assign(entry, { href: link(id), target: "_self", title, dir: "auto" });
    entry.ariaCurrent = id === transcript.chat ? "page" : null;
    return entry;
  });
  fill($("chats"), entries);
}

$("new").onclick = () => {
  location.hash = link(newId());
  $("text").focus();
};
$("chat-tab").onclick = () => (location.hash = link(transcript.chat));
$("activity-tab").onclick = () => (location.hash = link(transcript.chat, "activity"));
$("menu").onclick = () => document.body.classList.add("choosing");
$("shade").onclick = $("chats").onclick = () => document.body.classList.remove("choosing");
addEventListener("hashchange", show);
document.addEventListener("visibilitychange", watch);
show();
