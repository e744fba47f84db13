// The single view: the current card's photos, large, with zoom to the original.

import { board, currentCard, draw, moveTo, onBoard } from "./board.js";
import { drawCard, picture } from "./card.js";
import { button, byId, element, number, redraw, text } from "./dom.js";

// A small photo is magnified this many times, since at its own size it would shrink.
const LEAST_ZOOM = 2;
const DRAG_PIXELS = 4;
export const single = { isOn: false, photo: 0 };
let shownCard;

export function showSingle(isOn) {
  single.isOn = isOn;
  board.selected.clear();
  draw();
  moveTo(board.current);
  if (isOn) {
    scrollTo(0, 0);
    stage()?.focus({ preventScroll: true });
  }
}

export function stepPhoto(step) {
  const count = currentCard().photos.length;
  single.photo = (single.photo + step + count) % count;
  draw();
}

const stage = () => byId("single").querySelector(".stage");
export const isZoomed = () => single.isOn && Boolean(stage()?.classList.contains("is-zoomed"));
export const pan = (across, down) => stage().scrollBy(120 * across, 120 * down);

/** Zoom in on a point, given as shares of the stage's width and height, or zoom out again. */
export function toggleZoom(across = 0.5, down = 0.5) {
  const [frame, image] = [stage(), stage()?.querySelector("img")];
  if (!image?.naturalWidth) return;
  const fitted = Math.min(frame.clientWidth / image.naturalWidth, frame.clientHeight / image.naturalHeight);
  const isOn = frame.classList.toggle("is-zoomed");
  image.style.width = isOn ? `${image.naturalWidth * Math.max(1, LEAST_ZOOM * fitted)}px` : "";
  frame.scrollTo(across * (frame.scrollWidth - frame.clientWidth), down * (frame.scrollHeight - frame.clientHeight));
}

function stageFor(card) {
  const frame = element("div.stage", { tabIndex: 0, role: "group", "aria-label": "The photo. Z zooms." },
    picture(card, single.photo, "original"));
  let dragged = 0;
  frame.onpointerdown = () => (dragged = 0);
  frame.onpointermove = ({ buttons, movementX, movementY, pointerType }) => {
    if (!buttons || pointerType !== "mouse") return;
    dragged += Math.abs(movementX) + Math.abs(movementY);
    frame.scrollBy(-movementX, -movementY);
  };
  frame.onclick = ({ clientX, clientY }) => {
    const { left, top, width, height } = frame.getBoundingClientRect();
    if (dragged < DRAG_PIXELS) toggleZoom((clientX - left) / width, (clientY - top) / height);
  };
  return frame;
}

function beside(card) {
  const step = (words, by) =>
    element("button", { onclick: () => moveTo(board.current + by), disabled: !board.cards[board.current + by] }, words);
  const strip = card.photos.map(({ name }, place) => element("button",
    { onclick: () => stepPhoto(place - single.photo), "aria-pressed": place === single.photo, "aria-label": name },
    picture(card, place, "small")));
  return text("div.beside",
    element("article.card", { "data-id": card.id }, text("div.body")),
    text("div.steps", step("Previous", -1), text("small", `${board.current + 1} of ${number(board.cards.length)}`),
      step("Next", 1)),
    strip.length > 1 && text("div.strip", ...strip),
    text("div.steps", text("small.clipped", card.photos[single.photo].name),
      button("", "Zoom", () => toggleZoom(), "Z")));
}

onBoard(() => {
  const [card, view] = [currentCard(), byId("single")];
  byId("as-grid").ariaPressed = !single.isOn;
  byId("as-single").ariaPressed = single.isOn;
  byId("grid").hidden = single.isOn || !card;
  view.hidden = !single.isOn || !card;
  if (view.hidden) return;
  if (card !== shownCard) single.photo = 0;
  shownCard = card;
  card.isSeen = true;
  redraw(view, [card.id, single.photo, board.current, board.cards.length], () => [stageFor(card), beside(card)]);
  drawCard(view.querySelector(".card"), card, board.isSecondLook);
  if (document.activeElement === document.body) stage().focus({ preventScroll: true });
});
byId("as-grid").onclick = () => showSingle(false);
byId("as-single").onclick = () => showSingle(true);
