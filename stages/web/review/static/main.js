// Starts the page, and keeps it in step with the server: with the model, other tabs, and edits to the file.

import { PAGE_SIZE, board, draw, fill, reread } from "./board.js";
import { listenForCommands } from "./commands.js";
import { drawNames } from "./names.js";
import { report } from "./notices.js";
import { isQueue } from "./pages.js";
import { route, viewName } from "./routes.js";
import { app, ask, inTurn, onState } from "./server.js";
import "./side.js";

const LOOK_MILLISECONDS = 1000;
const EAGER_MILLISECONDS = 250;
let lastSeen;

const lacksCards = () => board.cards.length < (isQueue() ? PAGE_SIZE : 1);

async function look() {
  const { revision, model } = (await ask("state")).state;
  const seen = `${revision} ${model.number}`;
  if (seen === lastSeen || board.isLoading || !board.request) return;
  lastSeen = seen;
  await inTurn(reread);
  if (lacksCards() && !board.isLoading) await fill();
  draw();
}

async function keepLooking() {
  await look().catch((error) => app.isCutOff || report(error));
  const isWaiting = isQueue() && lacksCards() && app.state.model.encoded < app.state.counts.all;
  setTimeout(keepLooking, isWaiting && !app.isCutOff ? EAGER_MILLISECONDS : LOOK_MILLISECONDS);
}

await ask("state").catch(report);
document.title = `${app.state.file.name} · czsl review`;
onState(() => viewName() === "labels" && !board.request && drawNames());
addEventListener("hashchange", route);
addEventListener("beforeunload", (event) => app.unsaved && event.preventDefault());
listenForCommands();
route();
keepLooking();
