// The view "Confusions": each pair of labels that the model mixes up, which opens its cards.

import { byId, counted, element, photoAddress, text } from "./dom.js";
import { ask } from "./server.js";

const HINT = "Keep a label that is right, and change one that is wrong.";

export async function drawConfusions(showThese) {
  const address = location.hash;
  const { confusions, state } = await ask("confusions");
  if (address !== location.hash) return;
  const placeOf = (attribute) => state.attributes.findIndex(({ name }) => name === attribute);
  const panels = confusions.map(({ attribute, label, tag, products, shown }) => element(
    "button.panel", { onclick: () => showThese(`“${label}”, taken for “${tag}”`, HINT, products, placeOf(attribute)) },
    text("b", label), " is taken for ", text("b", tag),
    text("small", `${attribute} · ${counted(products.length, state.unit)}`),
    text("span.photos", ...shown.map((product) => element("img", { src: photoAddress(product), alt: "" })))));
  byId("sheet").replaceChildren(...panels);
  byId("empty").replaceChildren(text("h2", "No confusions"), "They show once the model disagrees with your labels.");
  byId("empty").hidden = panels.length > 0;
}
