// One conversation's messages. Their HTML is the server's, which holds no tag of the model's.

import { ask, complain } from "./api.js";
import { $, el, fill } from "./dom.js";

const NEAR_END = 40;
const scroller = $("chat");
let following = true;
let lastTop = 0;

export function toEnd() {
  following = true;
  scroller.scrollTop = scroller.scrollHeight;
}

// The end stays in view until the reader scrolls up.
scroller.onscroll = () => {
  const { scrollTop, scrollHeight, clientHeight } = scroller;
  if (scrollHeight - scrollTop - clientHeight < NEAR_END) following = true;
  else if (scrollTop < lastTop) following = false;
  lastTop = scrollTop;
};
const resizes = new ResizeObserver(() => following && toEnd());
resizes.observe(scroller);
resizes.observe(scroller.firstElementChild);

$("messages").onclick = async ({ target }) => {
  if (target.closest("summary")) following = false;
  if (target.matches(".copy")) {
    await navigator.clipboard.writeText(target.previousSibling.textContent);
    target.classList.add("copied");
    setTimeout(() => target.classList.remove("copied"), 1500);
  }
};

export class Transcript {
  #cursor = "";
  #busy = false;
  #messages = new Map();

  constructor(chat) {
    this.chat = chat;
    this.#clear();
    $("earlier").onclick = () => this.#showEarlier().catch((error) => complain(error.message));
  }

  /** Wait for the next change, and show it. */
  async follow(signal) {
    const query = `cursor=${this.#cursor}` + (this.#busy ? "&busy" : "");
    const view = await ask(`chats/${this.chat}?${query}`, { signal });
    if (view.fresh) {
      this.#clear();
      $("earlier").hidden = !view.earlier;
    }
    view.messages.forEach((patch) => this.#apply(patch));
    this.#cursor = view.cursor;
    this.#busy = view.busy;
    $("stop").hidden = $("working").hidden = !view.busy;
    $("welcome").hidden = this.#messages.size > 0;
    if (view.profile) showProfile(view.profile);
  }

  #clear() {
    this.#messages.clear();
    $("messages").replaceChildren();
    $("earlier").hidden = following = true;
  }

  async #showEarlier() {
    const first = $("messages").firstChild;
    const view = await ask(`chats/${this.chat}/before/${first.dataset.id}`);
    if (!first.isConnected) return;
    view.messages.reverse().forEach((patch) => this.#apply(patch));
    $("earlier").hidden = !view.earlier;
    following = false;
    first.scrollIntoView({ block: "center" });
  }

  #apply({ id, kind, parts, start, growing }) {
    const message = this.#messages.get(id) ?? this.#add(id, kind);
    const body = message.lastChild;
    message.classList.toggle("growing", growing);
    parts.forEach((html, at) => {
      fill(body.children[start + at] ?? body.appendChild(el("div.part")), parse(html, growing));
    });
    while (body.childElementCount > start + parts.length) body.lastChild.remove();
  }

  #add(id, kind) {
    const message =
      kind === "thinking"
        ? el("details.message.thinking", el("summary", "Thinking"), el("div.body"))
        : el(`div.message.${kind}`, el("div.body"));
    message.dataset.id = id;
    message.lastChild.dir = "auto";
    let next = null;
    for (let m = $("messages").lastChild; m && m.dataset.id > id; m = m.previousSibling) next = m;
    this.#messages.set(id, message);
    return $("messages").insertBefore(message, next);
  }
}

function parse(html, growing) {
  const template = document.createElement("template");
  template.innerHTML = html;
  if (!growing) {
    for (const block of template.content.querySelectorAll("pre")) {
      block.append(Object.assign(el("button.copy"), { ariaLabel: "Copy the code" }));
    }
  }
  return [...template.content.childNodes];
}

function showProfile({ name, model }) {
  const scripted = model === "scripted";
  const words = scripted ? "Scripted model" : model || "remote";
  $("model").textContent = name === "default" ? words : `${name} · ${words}`;
  $("model").classList.toggle("scripted", scripted);
  $("scripted").hidden = !scripted;
}
