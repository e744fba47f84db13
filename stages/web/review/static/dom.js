// Builds elements. Strings become text nodes, so a label or a file's name is never read as markup.

export const byId = (id) => document.getElementById(id);

/** Return an element. `kind` is its tag and any classes, as in "p.faint". Children that are false are left out. */
export function element(kind, properties = {}, ...children) {
  const [tag, ...classes] = kind.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  for (const [name, value] of Object.entries(properties)) {
    if (name === "role" || name.includes("-")) node.setAttribute(name, value);
    else node[name] = value;
  }
  node.append(...children.filter(Boolean));
  return node;
}

export const text = (kind, ...children) => element(kind, {}, ...children);

export function button(kind, label, onclick, key) {
  const shortcut = key && element("kbd", { "aria-hidden": true }, key);
  return element(`button${kind}`, { type: "button", onclick }, label, shortcut);
}

/** Fill an element with what `draw` returns, unless `shown` is as it was. The focus then stays where it is. */
export function redraw(node, shown, draw) {
  const signature = JSON.stringify(shown);
  if (node.signature === signature) return;
  node.signature = signature;
  node.replaceChildren(...draw().filter(Boolean));
}

export const number = (count) => count.toLocaleString("en");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const percent = (share) => `${Math.round(100 * share)}%`;
export const sentence = (words) => words[0].toUpperCase() + words.slice(1);
export const photoAddress = (product, place = 0, size = "small") => `photo/${product}/${place}/${size}`;
