// Which view is shown. The address after "#" names it and holds the filters, so a reload comes back to it.

import { clear, fill } from "./board.js";
import { drawConfusions } from "./confusions.js";
import { byId } from "./dom.js";
import { filtersIn, showFilters } from "./filters.js";
import { drawNames } from "./names.js";
import { report } from "./notices.js";

const VIEWS = {
  queue: ["Label", "Click a wrong tag to correct it, then accept. These are the cards that teach the model most."],
  browse: ["Browse", "Find any photo. Select several cards to accept or relabel them at once."],
  suspects: ["Suspects", "Labels that the model doubts, the likeliest mistakes first. Many are only hard photos."],
  confusions: ["Confusions", "Labels that the model takes for one another. If two mean the same, merge them."],
  labels: ["Names", "Add, rename, merge and remove labels. A name stays a label even while no photo has it."],
};

export const viewName = () => Object.keys(VIEWS).find((name) => location.hash.startsWith(`#${name}`)) ?? "queue";

export function stepView(step) {
  const names = Object.keys(VIEWS);
  location.hash = names.at((names.indexOf(viewName()) + step) % names.length);
}

/** Show the view that the address names. */
export function route() {
  const name = viewName();
  const hasCards = !["confusions", "labels"].includes(name);
  const parameters = new URLSearchParams(location.hash.split("?")[1]);
  frame(...VIEWS[name], hasCards);
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  if (name === "browse") showFilters(parameters, route);
  byId("filters").hidden = name !== "browse";
  clear(hasCards ? { view: name, filters: filtersIn(parameters) } : null, name === "suspects");
  if (hasCards) fill().catch(report);
  if (name === "labels") drawNames();
  if (name === "confusions") drawConfusions(showThese).catch(report);
}

/** Show some products in place of the view, which Back returns to. `doubted` is an attribute to look at again. */
export function showThese(title, hint, products, doubted) {
  history.pushState(null, "", `#${viewName()}/cards`);
  frame(title, hint, true);
  byId("filters").hidden = true;
  clear({ view: "these", products, doubted }, doubted !== undefined);
  fill().catch(report);
}

function frame(title, hint, hasCards) {
  byId("title").textContent = title;
  byId("hint").textContent = hint;
  byId("layouts").hidden = !hasCards;
  byId("sheet").hidden = hasCards;
  byId("sheet").replaceChildren();
  byId("sheet").signature = null;
}
