// The search box and the filters of the view "Browse".

import { byId, element, redraw } from "./dom.js";
import { askedAttributes } from "./server.js";

const LABEL_PREFIX = "label:";
const TYPING_MILLISECONDS = 200;
const CHOICES = {
  status: [["", "Any status"], ["to do", "To do"], ["labelled", "Labelled"], ["decided", "Decided by you"],
    ["left out", "Left out"]],
  doubt: [["", "Any doubt"], ["doubtful", "Doubtful: under 50%"], ["unsure", "Unsure: 50 to 90%"],
    ["sure", "Sure: over 90%"]],
  order: [["", "In given order"], ["doubtful", "Most doubtful first"], ["sure", "Surest first"],
    ["latest", "Last decided first"]],
};
let typingTimer;

/** Return the address of the view that shows one label's cards. */
export const addressOfLabel = (attribute, label) =>
  `#browse?${new URLSearchParams([[LABEL_PREFIX + attribute, label]])}`;

/** Return the filters in an address, as the server takes them. */
export function filtersIn(parameters) {
  const filters = { labels: {} };
  for (const [name, value] of parameters) {
    if (name.startsWith(LABEL_PREFIX)) filters.labels[name.slice(LABEL_PREFIX.length)] = value;
    else filters[name] = value;
  }
  return filters;
}

/** Set the controls from an address. When the user changes one, the address follows and `onChange` is called. */
export function showFilters(parameters, onChange) {
  const bar = byId("filters");
  const attributes = askedAttributes().map(({ name, labels }) => [name, labels.map(([label]) => label)]);
  redraw(bar, attributes, () => [
    element("input", { type: "search", name: "search", placeholder: "File name or SKU", "aria-label": "Search" }),
    list("status", "Status", CHOICES.status),
    ...attributes.map(([name, labels]) =>
      list(LABEL_PREFIX + name, name, [["", `Any ${name}`], ...labels.map((label) => [label, label])])),
    list("doubt", "Doubt", CHOICES.doubt),
    list("order", "Order", CHOICES.order),
  ]);
  for (const control of bar.children) {
    control.value = parameters.get(control.name) ?? "";
    control.classList.toggle("is-set", Boolean(control.value));
  }
  bar.oninput = ({ target }) => {
    const set = [...bar.children].filter(({ value }) => value).map(({ name, value }) => [name, value]);
    history.replaceState(null, "", `#browse?${new URLSearchParams(set)}`);
    clearTimeout(typingTimer);
    typingTimer = setTimeout(onChange, target.name === "search" ? TYPING_MILLISECONDS : 0);
  };
}

function list(name, title, choices) {
  return element("select", { name, "aria-label": title }, ...choices.map(([value, words]) => new Option(words, value)));
}
