// The cards on the page, with the current one and the selection. Cards are added at the end, and never move.

import { cardElement, drawCard, mostDoubted } from "./card.js";
import { byId } from "./dom.js";
import { app, exchange, inTurn } from "./server.js";

export const PAGE_SIZE = 24;
const MOST_A_REQUEST = 200;

export const board = {
  request: null, // what the server is asked for, or null in a view without cards
  isSecondLook: false,
  cards: [],
  current: 0,
  selected: new Set(),
  more: 0,
  isLoading: false,
  passed: new Set(), // the queue's cards that the user has turned past
};
const listeners = [];
const nodes = new Map();


// A card counts as seen once most of it has been above the bar at the foot of the window.
const watcher = new IntersectionObserver((entries) => {
  const seen = new Set(entries.filter(({ intersectionRatio }) => intersectionRatio > 0.9).map(({ target }) => target));
  const newlySeen = board.cards.filter((card) => !card.isSeen && seen.has(nodeOf(card)));
  newlySeen.forEach((card) => (card.isSeen = true));
  if (newlySeen.length) listeners.forEach((listener) => listener());
}, { threshold: 0.92, rootMargin: "200px 0px -40px 0px" });

export const onBoard = (listener) => listeners.push(listener);
export const currentCard = () => board.cards[board.current];
export const nodeOf = (card) => nodes.get(card.id);

/** The cards that a key acts on: those selected, or else the current one. */
export function targets() {
  return board.selected.size ? board.cards.filter((card) => board.selected.has(card)) : [currentCard()].filter(Boolean);
}

export function draw() {
  const focused = document.activeElement.closest("#grid .card");
  board.cards.forEach((card, place) => {
    const node = nodeOf(card);
    drawCard(node, card, board.isSecondLook);
    node.tabIndex = place === board.current ? 0 : -1;
    node.classList.toggle("is-current", place === board.current);
    node.classList.toggle("is-selected", board.selected.has(card));
    node.querySelector("input").checked = board.selected.has(card);
  });
  if (document.activeElement === document.body) focused?.focus({ preventScroll: true });
  listeners.forEach((listener) => listener());
}

export function moveTo(place) {
  if (!board.cards[place]) return;
  board.current = place;
  currentCard().isSeen = true;
  draw();
  nodeOf(currentCard()).focus();
}

export function select(cards, isSelected) {
  cards.forEach((card) => (isSelected ? board.selected.add(card) : board.selected.delete(card)));
  draw();
}

/** Clear the page for another view, or for none. */
export function clear(request = null, isSecondLook = false) {
  Object.assign(board, { request, isSecondLook, cards: [], current: 0, selected: new Set(), more: 0 });
  board.isLoading = Boolean(request);
  nodes.clear();
  watcher.disconnect();
  byId("grid").replaceChildren();
  scrollTo(0, 0);
  draw();
}

/** Add cards until the page has `size` of them. */
export function fill(size = PAGE_SIZE) {
  const { request } = board;
  return inTurn(async () => {
    if (!request || request !== board.request) return;
    const passed = [...nodes.keys(), ...(request.view === "queue" ? board.passed : [])];
    const { cards, more } = await exchange("cards", { ...request, passed, count: size - nodes.size });
    if (request !== board.request) return;
    const isFirst = !nodes.size && cards.length > 0;
    cards.forEach((card) => nodes.set(card.id, cardElement(card)));
    if (board.isSecondLook) cards.forEach((card) => (card.doubted = request.doubted ?? mostDoubted(card)));
    board.cards.push(...cards);
    byId("grid").append(...cards.map(nodeOf));
    cards.forEach((card) => watcher.observe(nodeOf(card)));
    Object.assign(board, { more, isLoading: false });
    draw();
    if (isFirst && !document.activeElement.closest("#filters, dialog")) nodeOf(cards[0]).focus({ preventScroll: true });
  });
}

/** Take in the labels of newer cards. A tag that the user can see stays, so that what is accepted is what was shown. */
export function takeIn(newer) {
  const byNumber = new Map(newer.map((card) => [card.id, card]));
  for (const card of board.cards.filter(({ id }) => byNumber.has(id))) {
    const { tags, ...rest } = byNumber.get(card.id);
    const isKnown = (tag, place) => tag.label && valuesOf(tag.label, place).every((label) => isLabel(label, place));
    Object.assign(card, rest);
    card.tags = card.tags?.map((tag, place) => (isKnown(tag, place) || !tags ? tag : tags[place])) ?? tags;
  }
  draw();
}

/** Ask again for the cards on the page, which something else may have changed. Call it within `inTurn`. */
export async function reread() {
  const numbers = [...nodes.keys()];
  for (let start = 0; start < numbers.length; start += MOST_A_REQUEST) {
    const products = numbers.slice(start, start + MOST_A_REQUEST);
    takeIn((await exchange("cards", { view: "these", products, count: products.length })).cards);
  }
}

export const isState = (place) => place < app.state.attributes.length - 1;
export const valuesOf = (cell, place) => (isState(place) ? cell.split("; ") : [cell]);
const isLabel = (name, place) => app.state.attributes[place].labels.some(([label]) => label === name);
