// Turning the page, and what stands in place of the cards when there are none.

import { PAGE_SIZE, board, clear, fill, moveTo, nodeOf, onBoard } from "./board.js";
import { accept, isOpen } from "./decisions.js";
import { button, byId, counted, redraw, text } from "./dom.js";
import { report } from "./notices.js";
import { app, ask } from "./server.js";

// The next page waits this long for the model to learn from the last one.
const LEARNING_MILLISECONDS = 2000;
const LOOK_MILLISECONDS = 100;

export const isQueue = () => board.request?.view === "queue";

/** Show the queue's next cards, or in another view add more to those that are there. */
export async function nextCards() {
  if (board.isLoading || !board.request) return;
  try {
    if (!isQueue()) return await fill(board.cards.length + 2 * PAGE_SIZE);
    board.cards.forEach(({ id }) => board.passed.add(id));
    clear({ view: "queue" });
    const deadline = Date.now() + LEARNING_MILLISECONDS;
    while ((await ask("state")).state.model.isBehind && Date.now() < deadline) {
      await new Promise((resolve) => setTimeout(resolve, LOOK_MILLISECONDS));
    }
    await fill();
  } catch (error) {
    board.isLoading = false;
    report(error);
  }
}

/** Accept the open cards that have been on the screen. Then go on to the others, or to the queue's next. */
export async function acceptRest() {
  const { cards } = board;
  const isSaved = await accept(cards.filter(({ isSeen }) => isSeen));
  const unseen = board.cards.findIndex((card) => !card.isSeen && isOpen(card));
  if (isSaved && cards === board.cards && unseen >= 0) {
    moveTo(unseen);
    nodeOf(cards[unseen]).scrollIntoView();
  }
  const isDone = cards === board.cards && cards.length && cards.every(({ status }) => status !== "to-do");
  if (isSaved && isDone && isQueue()) await nextCards();
}

function seeSkipped() {
  board.passed.clear();
  nextCards();
}

function emptyMessage({ counts, model, unit }) {
  if (board.isLoading) return isQueue() && model.isBehind && model.number ? ["Learning from your labels…"] : [];
  if (board.request.view === "suspects") return ["No suspects", "The model doubts none of the labels so far."];
  if (!isQueue()) return ["Nothing fits", "Try fewer filters, or other words."];
  if (!counts.toDo) return ["All done", "Look over the suspects, and then download the table or save the model."];
  if (!model.number) return ["Reading the names of your labels…", "That is needed only once for each name."];
  if (model.encoded < counts.all) return ["Looking at your photos…", "The first cards come in a few seconds."];
  const left = `${counted(counts.toDo, unit)} still to do`;
  if (board.passed.size) return [left, "You have been through all the cards.", true];
  if (model.isBehind || !model.unreadable) return ["Choosing the next cards…"];
  return [left, "Their photos cannot be read. Find them under Browse."];
}

onBoard(() => {
  const [title, words, hasSkipped] = board.request && !board.cards.length ? emptyMessage(app.state) : [];
  byId("empty").hidden = !title;
  redraw(byId("empty"), [title, words], () =>
    [text("h2", title), text("p", words), hasSkipped && button("", "Show those that I skipped", seeSkipped)]);
});
