// Making elements. Strings become text, never markup.

export const $ = (id) => document.getElementById(id);

/** `el("p.note", "Hello")` */
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...children);
  return element;
}

/** Give `parent` these children. Those that it has already stay, with the reader's selection. */
export function fill(parent, children) {
  const old = [...parent.childNodes];
  children.forEach((child, at) => {
    if (!old[at]) parent.append(child);
    else if (!old[at].isEqualNode(child)) old[at].replaceWith(child);
  });
  old.slice(children.length).forEach((child) => child.remove());
}
