// The bar at the foot of the page: undo, and what can be done with the page or the selection.

import { board, onBoard, select, targets } from "./board.js";
import { accept, choose, clearLabels, isOpen, leaveOut, turn } from "./decisions.js";
import { button, byId, number, redraw, text } from "./dom.js";
import { acceptRest, isQueue, nextCards } from "./pages.js";
import { askedAttributes, onState } from "./server.js";
import { single } from "./single.js";

/** Decide on the selected cards, or on the current one, and then let the selection go. */
export function settle(decide) {
  decide(targets());
  select(targets(), false);
}

function selectionActions() {
  return [
    button(".quiet", `✕ ${number(board.selected.size)} selected`, () => select(targets(), false)),
    ...askedAttributes().map(({ name, place }, order) =>
      button("", `Set ${name}`, ({ target }) => choose(targets(), place, target), String(order + 1))),
    button(".primary", "Accept", () => settle(accept), "Enter"),
    button("", "Leave out", () => settle(leaveOut), "X"),
    button("", "Clear", () => settle(clearLabels)),
  ];
}

function pageActions(open, seen) {
  const { cards, more, isSecondLook } = board;
  const selectAll = !single.isOn && button(".quiet.wide", "Select all", () => select(board.cards, true), "A");
  const words = seen ? `${isSecondLook ? "Keep" : "Accept"} the ${number(seen)} seen` : "Go on";
  const acceptSeen = button(".primary.steady", words, acceptRest, "Shift Enter");
  if (!isQueue()) {
    return [text("small", `${number(cards.length)} of ${number(cards.length + more)}`), selectAll,
      more > 0 && button("", "Show more", nextCards, "N"),
      open > 0 && acceptSeen];
  }
  if (!open) return [selectAll, button(".primary.steady", "Next cards", nextCards, "N")];
  return [selectAll, button("", "Skip", nextCards, "N"), acceptSeen];
}

onBoard(() => {
  const { cards, selected, more, request } = board;
  const open = cards.filter(isOpen).length;
  const seen = cards.filter((card) => isOpen(card) && card.isSeen).length;
  const actions = () => (selected.size ? selectionActions() : pageActions(open, seen));
  const shown = [cards.length, selected.size, open, seen, more, request?.view, single.isOn];
  redraw(byId("actions"), shown, () => (cards.length ? actions() : []));
});

onState(({ undo, redo }) => {
  redraw(byId("undo"), undo, () => ["Undo", undo && text("span", `: ${undo}`)]);
  byId("undo").disabled = !undo;
  byId("redo").disabled = !redo;
  byId("redo").title = redo ?? "";
});
byId("undo").onclick = () => turn("undo");
byId("redo").onclick = () => turn("redo");
