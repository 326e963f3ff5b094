// The box that the reader writes in.

import { ask, complain, newId } from "./api.js";
import { toEnd } from "./chat.js";
import { $, el } from "./dom.js";

export class Composer {
  chat = "";
  commands = {};
  /** Sent again, it keeps its id, so that the server answers it once. */
  #unconfirmed = null;

  constructor(onSent) {
    $("composer").onsubmit = (event) => {
      event.preventDefault();
      this.#send().then(onSent);
    };
    $("text").oninput = () => this.#write($("text").value);
    $("text").onkeydown = (event) => {
      // Safari ends a composition before the Enter that confirms it, whose code is 229.
      const composing = event.isComposing || event.keyCode === 229;
      const touch = matchMedia("(pointer: coarse)").matches;
      if (event.key === "Enter" && !event.shiftKey && !composing && !touch) {
        event.preventDefault();
        $("send").click();
      }
    };
    $("stop").onclick = () =>
      ask(`chats/${this.chat}/stop`, { body: {} }).catch((error) => complain(error.message));
  }

  async #send() {
    const text = $("text").value;
    const body = this.#unconfirmed?.text === text ? this.#unconfirmed : { id: newId(), text };
    this.#unconfirmed = null;
    this.#write("");
    toEnd();
    try {
      await ask(`chats/${this.chat}/messages`, { body });
      complain("");
    } catch (error) {
      this.#unconfirmed = body;
      this.#write(text + $("text").value);
      complain(error.message);
    }
  }

  #write(text) {
    const box = $("text");
    if (box.value !== text) box.value = text;
    box.style.height = "auto";
    box.style.height = `${box.scrollHeight}px`;
    $("send").disabled = !text.trim();

    const begun = ([name]) => text && `/${name}`.startsWith(text);
    const offers = Object.entries(this.commands).filter(begun).map(([name, help]) => {
      const offer = el("button", el("b", `/${name}`), help);
      offer.onclick = () => (this.#write(`/${name} `), box.focus());
      return offer;
    });
    $("commands").replaceChildren(...offers);
    $("commands").hidden = !offers.length;
  }
}
