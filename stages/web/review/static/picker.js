// The dialog in which a label is chosen. While it is open, every key is text.

import { byId, element, percent, text } from "./dom.js";
import { BLANK } from "./server.js";

const MOST_OPTIONS = 200;
const [dialog, input, list] = ["picker", "picker-text", "picker-options"].map(byId);
const several = byId("picker-several").querySelector("input");
let question;
let options = [];
let active = 0;

/**
 * Resolve with the labels that the user chooses, or with null if they cancel.
 * `likeliest` are pairs of a label and its probability, and come first. `isClosed` offers nothing but the `labels`.
 */
export function pick({ title, anchor, labels, likeliest = [], chosen = [], allowsSeveral, hasSeveral, isClosed }) {
  return new Promise((resolve) => {
    const all = [...new Set([...likeliest.map(([label]) => label), ...labels])];
    question = { all, chances: new Map(likeliest), chosen: new Set(chosen), isClosed, allowsSeveral, resolve };
    byId("picker-title").textContent = title;
    byId("picker-several").hidden = !allowsSeveral;
    several.checked = Boolean(hasSeveral);
    input.value = "";
    input.placeholder = isClosed ? "Find a label" : "Find or add a label";
    dialog.showModal();
    placeBeside(anchor.getBoundingClientRect());
    listOptions();
  });
}

function placeBeside({ left, top }) {
  const within = (place, room) => `${Math.max(8, Math.min(place, room - 8))}px`;
  dialog.style.setProperty("--left", within(left - 8, innerWidth - dialog.offsetWidth));
  dialog.style.setProperty("--top", within(top - 4, innerHeight - dialog.offsetHeight));
}

function finish(labels) {
  question.resolve(labels);
  dialog.close();
}

function take(label) {
  if (!several.checked) return finish([label]);
  if (!question.all.includes(label)) question.all.unshift(label);
  if (!question.chosen.delete(label)) question.chosen.add(label);
  input.value = "";
  listOptions();
}

function listOptions() {
  const { all, chances, chosen, isClosed } = question;
  const typed = input.value.trim().replace(/\s+/g, " ");
  const sought = typed.toLowerCase();
  const fit = (label) => (label.toLowerCase() === sought) + label.toLowerCase().startsWith(sought);
  const found = all.filter((label) => label.toLowerCase().includes(sought)).sort((one, other) => fit(other) - fit(one));
  options = found.slice(0, MOST_OPTIONS).map((label) => ({
    words: label,
    isChosen: chosen.has(label),
    note: chances.has(label) && percent(Math.min(chances.get(label), 0.99)),
    run: () => take(label),
  }));
  if (typed && !isClosed && !found.some((label) => fit(label) === 2)) {
    options.push({ words: `Add “${typed}” as a new label`, run: () => take(typed) });
  }
  if (!typed && several.checked) {
    const labels = chosen.size ? [...chosen] : [BLANK];
    options.unshift({ words: `Save: ${[...chosen].join("; ") || "no label"}`, run: () => finish(labels) });
  } else if (!isClosed && "no label".startsWith(sought)) {
    options.push({ words: "No label", run: () => finish([BLANK]) });
  }
  list.replaceChildren(...options.map(({ words, isChosen, note, run }, place) => element(
    "li", { id: `option-${place}`, role: "option", onclick: run },
    text("span.mark", isChosen && "✓"), text("span.clipped", words), note && text("small", note))));
  activate(typed || several.checked ? 0 : Math.max(0, options.findIndex(({ isChosen }) => !isChosen)));
  input.focus();
}

function activate(place) {
  active = (place + options.length) % options.length;
  [...list.children].forEach((option, own) => option.setAttribute("aria-selected", own === active));
  input.setAttribute("aria-activedescendant", `option-${active}`);
  list.children[active]?.scrollIntoView({ block: "nearest" });
}

input.oninput = several.onchange = listOptions;
input.onkeydown = (event) => {
  if (event.isComposing) return;
  if (event.key === "Enter") {
    if (event.shiftKey && question.allowsSeveral) several.checked = true;
    options[active]?.run();
  } else if (event.key === "ArrowDown" || event.key === "ArrowUp") {
    activate(active + (event.key === "ArrowDown" ? 1 : -1));
  } else {
    return;
  }
  event.preventDefault();
};
byId("picker-cancel").onclick = () => finish(null);
dialog.oncancel = () => question.resolve(null);
dialog.onclick = ({ target, clientX, clientY }) => {
  const { left, right, top, bottom } = dialog.getBoundingClientRect();
  const isOutside = clientX < left || clientX > right || clientY < top || clientY > bottom;
  if (target === dialog && isOutside) finish(null);
};
