// Draws one card. Its buttons name an action in `data-action`, and commands.js carries that out.

import { element, percent, photoAddress, redraw, text } from "./dom.js";
import { BLANK, askedAttributes } from "./server.js";

const PHOTOS_A_CARD = 4;
const DOUBTFUL_SCORE = 0.5;

/** Return what a card shows for an attribute: the label that it was given, or else the model's tag. */
export const shownLabel = (card, place) => card.labels[place] || card.tags?.[place].label || "";

/** Return the place of the label that the model finds least likely, among those that differ from its tags. */
export function mostDoubted({ labels, tags }) {
  const odds = (place) => (new Map(tags[place].likeliest).get(labels[place]) ?? 0.001) / tags[place].score;
  const places = [...labels.keys()].filter((place) => tags && labels[place] && labels[place] !== tags[place].label);
  return places.sort((one, other) => odds(one) - odds(other))[0];
}

/** Return the model's tag for the label that it doubts, or the empty text if they agree. */
export function rivalTag({ labels, tags, doubted, status }) {
  const tag = tags?.[doubted]?.label ?? "";
  return tag === labels[doubted] || status === "left-out" ? "" : tag;
}

export function picture(card, place, size) {
  const { name, problem } = card.photos[place];
  if (problem) return text("span", `This photo is ${problem}.`);
  const image = element("img", { src: photoAddress(card.id, place, size), alt: name, draggable: false });
  image.onerror = () => image.replaceWith(text("span", "This photo cannot be read."));
  return image;
}

export function cardElement(card) {
  const count = card.photos.length;
  const shown = card.photos.slice(0, count > PHOTOS_A_CARD ? PHOTOS_A_CARD - 1 : count);
  const tick = element("input", { type: "checkbox", tabIndex: -1, "aria-label": `Select ${card.name}` });
  return element("article.card", { role: "listitem", tabIndex: -1, "data-id": card.id },
    element("div.pictures", { "data-action": "open" }, ...shown.map((_, place) => picture(card, place, "small")),
      count > shown.length && text("span", `+${count - shown.length}`)),
    element("label.tick", {}, Object.assign(tick, { name: "select" })),
    text("div.body"));
}

/** Bring a card's element up to date. With `isSecondLook`, it offers the model's tag against the label. */
export function drawCard(node, card, isSecondLook) {
  const attributes = askedAttributes().map(({ name, place }) => ({ name, place }));
  const words = attributes.map(({ name, place }) => `${name} ${shownLabel(card, place)}`);
  node.style.setProperty("--kind", `${0.95 * Math.max(...attributes.map(({ name }) => name.length))}ch`);
  node.dataset.status = card.status;
  node.setAttribute("aria-label", [card.name, ...words, card.status.replace("-", " ")].join(", "));
  redraw(node.querySelector(".body"), [card, attributes], () => [
    element("small.name.clipped", { title: card.name }, card.name),
    ...attributes.map((attribute) => attributeRow(card, attribute)),
    isSecondLook && rivalRow(card),
    text("div.verdict", ...verdict(card, isSecondLook)),
  ]);
}

const action = (kind, name, properties, ...children) =>
  element(`button${kind}`, { type: "button", tabIndex: -1, "data-action": name, ...properties }, ...children);

function attributeRow(card, { name, place }) {
  const label = shownLabel(card, place);
  const isMissing = !label || label === BLANK;
  const value = isMissing ? (label ? "no label" : "choose…") : label;
  return action(".attribute", "choose", { "data-place": place, title: `${name}: ${value}` },
    text("small.kind.clipped", name),
    text(`span.value.clipped${isMissing ? ".is-missing" : ""}`, value),
    sureness(card, place));
}

function sureness(card, place) {
  if (card.status === "left-out" || !shownLabel(card, place)) return null;
  if (place === card.doubted && rivalTag(card) && !card.isRechecked) return text("small.is-doubtful", "?");
  if (card.labels[place]) return element("small.is-given", { "aria-label": "given" }, "✓");
  const { score } = card.tags[place];
  return text(score < DOUBTFUL_SCORE ? "small.is-doubtful" : "small", percent(Math.min(score, 0.99)));
}

function rivalRow(card) {
  const rival = rivalTag(card);
  return action(".rival", "take", { disabled: !rival, title: rival },
    text("span.clipped", rival ? "Change to " : "The model agrees", rival && text("b", rival)));
}

function verdict(card, isSecondLook) {
  const leaveOut = action(".quiet", "leaveOut", {}, "Leave out");
  const clear = card.isDecided ? action(".quiet", "clear", {}, "Clear") : leaveOut;
  if (card.saving) return [text("span", "Saving…")];
  if (card.status === "left-out") return [text("span", "Left out"), clear];
  if (card.status === "to-do") return [action(".accept", "accept", {}, "Accept"), leaveOut];
  if (isSecondLook && !card.isRechecked) return [action(".accept", "accept", {}, "Keep"), leaveOut];
  return [card.isDecided ? text("span.is-saved", "✓ Saved") : text("span.clipped", "From your sheet"), clear];
}
