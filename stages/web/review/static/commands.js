// What the keys and the cards' own buttons do.

import { settle } from "./bar.js";
import { board, currentCard, moveTo, nodeOf, select, targets } from "./board.js";
import { accept, choose, clearLabels, isOpen, leaveOut, takeTags, turn, untaggedAttribute } from "./decisions.js";
import { byId, text } from "./dom.js";
import { closeToast } from "./notices.js";
import { acceptRest, isQueue, nextCards } from "./pages.js";
import { route, stepView } from "./routes.js";
import { askedAttributes } from "./server.js";
import { isZoomed, pan, showSingle, single, stepPhoto, toggleZoom } from "./single.js";

const HELP = [
  [["←", "→", "↑", "↓"], "Move between cards"], [["Enter"], "Accept, and move on"],
  [["1", "2", "…"], "Change that label"],
  [["Shift", "Enter"], "In a list of labels, add a value"], [["X"], "Leave out of training"],
  [["Delete"], "Clear your decision"], [["T"], "Take a suspect's tag"],
  [["Shift", "Enter"], "Accept all that you have seen"],
  [["N"], "Next cards"], [["Space"], "Select, or use Shift and arrows"], [["A"], "Select all"],
  [["Esc"], "Unselect, or go back"], [["V"], "Grid or single view"],
  [["Z"], "Zoom to the original"], [["↑", "↓"], "A product's other photos"],
  [["U"], "Undo; with Shift, redo"], [["/"], "Search"], [["[", "]"], "Previous and next view"], [["?"], "This help"],
];

function chooseFor(cards, place) {
  const node = single.isOn ? byId("single") : nodeOf(cards.includes(currentCard()) ? currentCard() : cards[0]);
  choose(cards, place, node.querySelector(`[data-place="${place}"]`));
}

/** Accept a card, or first ask for a label that the model cannot suggest. Return whether it was accepted. */
function acceptOne(card) {
  const attribute = isOpen(card) && !card.saving && untaggedAttribute(card);
  if (attribute) chooseFor([card], attribute.place);
  else accept([card]);
  return !attribute;
}

function decideAndMove(decide) {
  const isAlone = !board.selected.size;
  settle(decide);
  if (isAlone) moveTo(board.current + 1);
}

function onEnter() {
  const isPageDone = board.cards.every((card) => !isOpen(card));
  if (board.selected.size) settle(accept);
  else if (isQueue() && isPageDone && board.current === board.cards.length - 1) nextCards();
  else if (acceptOne(currentCard())) moveTo(board.current + 1);
}

function arrow(across, down, extendsSelection) {
  if (isZoomed()) return pan(across, down);
  if (single.isOn) return down ? stepPhoto(down) : moveTo(board.current + across);
  const from = board.current;
  moveTo(from + across + down * getComputedStyle(byId("grid")).gridTemplateColumns.split(" ").length);
  if (extendsSelection) selectBetween(from, board.current);
}

const selectBetween = (one, other) => select(board.cards.slice(Math.min(one, other), Math.max(one, other) + 1), true);

function escape() {
  closeToast();
  byId("show-progress").ariaExpanded = false;
  if (isZoomed()) toggleZoom();
  else if (single.isOn) showSingle(false);
  else select(targets(), false);
}

function search() {
  if (byId("filters").hidden) {
    history.pushState(null, "", "#browse");
    route();
  }
  const input = byId("filters").querySelector("input");
  input.focus();
  input.select();
}

function zoom() {
  if (single.isOn) toggleZoom();
  else showSingle(true);
}

const PAGE_KEYS = {
  "u": ({ shiftKey }) => turn(shiftKey ? "redo" : "undo"),
  "n": nextCards,
  "/": search,
  "?": () => byId("help").showModal(),
  "[": () => stepView(-1),
  "]": () => stepView(1),
  "escape": escape,
};
const CARD_KEYS = {
  "arrowleft": ({ shiftKey }) => arrow(-1, 0, shiftKey),
  "arrowright": ({ shiftKey }) => arrow(1, 0, shiftKey),
  "arrowup": ({ shiftKey }) => arrow(0, -1, shiftKey),
  "arrowdown": ({ shiftKey }) => arrow(0, 1, shiftKey),
  "enter": ({ shiftKey }) => (shiftKey ? acceptRest() : onEnter()),
  "x": () => decideAndMove(leaveOut),
  "t": () => board.isSecondLook && decideAndMove(takeTags),
  "delete": () => settle(clearLabels),
  "backspace": () => settle(clearLabels),
  " ": () => single.isOn || select([currentCard()], !board.selected.has(currentCard())),
  "a": () => single.isOn || select(board.cards, board.selected.size < board.cards.length),
  "v": () => showSingle(!single.isOn),
  "z": zoom,
};

function commandFor(event) {
  const key = event.key.toLowerCase();
  const { target } = event;
  if (target.closest("dialog")) return null;
  if (target.matches("input:not([type=checkbox]), select")) {
    const isDone = key === "escape" || (key === "enter" && target.type === "search");
    return isDone && target.closest("#filters") ? () => moveTo(board.current) : null;
  }
  const isTyped = event.getModifierState("AltGraph"); // some keyboards need it for [ and ]
  if ((event.ctrlKey || event.metaKey) && !isTyped) return key === "z" ? PAGE_KEYS.u : null;
  const isOnControl = target.matches("button, a") && !target.closest(".card");
  const isNative = isOnControl && ["enter", " "].includes(key) && !event.shiftKey;
  if (isNative || (event.altKey && key.startsWith("arrow"))) return null;
  const attribute = /^[1-9]$/.test(key) && askedAttributes()[key - 1];
  const onCards = attribute ? () => chooseFor(targets(), attribute.place) : CARD_KEYS[key];
  return PAGE_KEYS[key] ?? (currentCard() && onCards);
}

function onKey(event) {
  const command = commandFor(event);
  if (!command) return;
  event.preventDefault();
  if (!event.repeat || event.key.startsWith("Arrow")) command(event); // a key that is held down decides only once
}

function onClick({ target, shiftKey, detail }) {
  const id = Number(target.closest(".card")?.dataset.id);
  const [from, place] = [board.current, board.cards.findIndex((card) => card.id === id)];
  const card = board.cards[place];
  if (!card || target.matches(".tick")) return; // a click on the tick's label is passed on to its box
  const { action, place: attribute } = target.closest("[data-action]")?.dataset ?? {};
  const isTicking = target.name === "select" || (action === "open" && (shiftKey || board.selected.size > 0));
  board.current = place;
  nodeOf(card).focus({ preventScroll: true });
  if (isTicking) return shiftKey ? selectBetween(from, place) : select([card], !board.selected.has(card));
  select([], false);
  if (action === "open") showSingle(true);
  if (action === "choose") chooseFor(board.selected.has(card) ? targets() : [card], Number(attribute));
  if (detail > 1 && action !== "accept") return; // the second half of a double click would hit the button that follows
  if (action === "accept" && acceptOne(card) && single.isOn) moveTo(place + 1);
  ({ leaveOut, clear: clearLabels, take: takeTags })[action]?.([card]);
}

export function listenForCommands() {
  document.addEventListener("keydown", onKey);
  document.querySelector("main").addEventListener("click", onClick);
  byId("show-help").onclick = PAGE_KEYS["?"];
  byId("close-help").onclick = () => byId("help").close();
  byId("keys").append(...HELP.map(([keys, use]) =>
    text("div", text("dt", ...keys.map((key) => text("kbd", key))), text("dd", use))));
}
