// What the user can decide. A card shows "Saved" only once the server has answered, by when it is on the disk.

import { board, draw, isState, reread, select, takeIn, valuesOf } from "./board.js";
import { rivalTag, shownLabel } from "./card.js";
import { button, counted, element, photoAddress } from "./dom.js";
import { closeToast, report, toast } from "./notices.js";
import { pick } from "./picker.js";
import { showThese } from "./routes.js";
import { BLANK, app, askedAttributes, exchange, saving } from "./server.js";

const PHOTOS_A_TOAST = 3;

/**
 * Save new labels for some cards, and resolve with whether that worked.
 * `labelsOf` is called when the earlier decisions are in, and returns undefined for a card that is to stay as it is.
 */
async function decide(cards, labelsOf, names = []) {
  const rechecked = board.isSecondLook;
  const mark = (step) => {
    cards.forEach((card) => (card.saving = (card.saving ?? 0) + step));
    draw();
  };
  mark(1);
  try {
    await saving(async () => {
      const decisions = cards.filter((card) => labelsOf(card) !== undefined).map((card) => (
        { product: card.id, seen: card.labels, labels: labelsOf(card), random: card.random, rechecked }));
      if (!decisions.length) return;
      const answer = await exchange("decide", { decisions, names }).catch(async (error) => {
        await reread();
        throw error;
      });
      takeIn(answer.cards);
      closeToast();
    });
    return true;
  } catch (error) {
    report(error);
    return false;
  } finally {
    mark(-1);
  }
}

/** Whether a card waits to be accepted. One that is left out does not, so accepting never puts it back. */
export function isOpen(card) {
  return card.status === "to-do" || (board.isSecondLook && card.status === "labelled" && !card.isRechecked);
}

export const untaggedAttribute = (card) => askedAttributes().find(({ place }) => !shownLabel(card, place));

export function accept(cards) {
  const shownLabels = (card) => card.labels.map((_, place) => shownLabel(card, place));
  const isReady = (card) => isOpen(card) && !untaggedAttribute(card);
  return decide(cards.filter(isOpen), (card) => (isReady(card) ? shownLabels(card) : undefined));
}

export const leaveOut = (cards) => decide(cards, (card) => card.labels.map(() => BLANK));
export const clearLabels = (cards) => decide(cards, (card) => (card.isDecided ? null : undefined));
export const takeTags = (cards) =>
  decide(cards, (card) => (rivalTag(card) ? withOnly(card, card.doubted, rivalTag(card)) : undefined));
const withOnly = (card, place, label) => card.labels.map(() => "").with(place, label);

/** Ask for one attribute's label, and give it to the cards. Their other attributes stay as they are. */
export async function choose(cards, place, anchor) {
  const attribute = app.state.attributes[place];
  const labels = attribute.labels.map(([label]) => label);
  const [card] = cards.length === 1 ? cards : [];
  const shown = card ? shownLabel(card, place) : "";
  const chosen = await pick({
    title: `${attribute.name} of ${card?.name ?? counted(cards.length, "card")}`,
    anchor,
    labels,
    likeliest: card?.tags?.[place].likeliest.filter(([label]) => labels.includes(label)),
    chosen: shown && shown !== BLANK ? valuesOf(shown, place) : [],
    allowsSeveral: isState(place),
    hasSeveral: attribute.several,
  });
  if (!chosen) return;
  const names = chosen.filter((label) => label !== BLANK && !labels.includes(label)).map((label) => [place, label]);
  await decide(cards, (card) => withOnly(card, place, chosen.join("; ")), names);
}

/** Undo or redo a step, and say what it was. Cards that are not on this page are shown in the message. */
export async function turn(way) {
  try {
    const { title, products, passedOver } = await saving(async () => {
      const answer = await exchange(`history/${way}`, {});
      await reread();
      return answer;
    });
    products.forEach((product) => board.passed.delete(product));
    select([...board.selected], false);
    const isElsewhere = products.some((product) => !board.cards.some(({ id }) => id === product));
    const kept = passedOver ? ` ${counted(passedOver, "row")} had been edited since, and stayed.` : "";
    toast(`${way === "undo" ? "Undone" : "Redone"}: ${title}.${kept}`,
      ...products.slice(0, PHOTOS_A_TOAST).map((product) => element("img", { src: photoAddress(product), alt: "" })),
      isElsewhere && button("", "Show", () => showThese(title, "The cards of the step that you took back.", products)));
  } catch (error) {
    report(error);
  }
}
