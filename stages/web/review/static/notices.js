// Messages that float over the page: a toast that goes by itself, and alerts that stay while their cause does.

import { button, byId, counted, redraw, text } from "./dom.js";
import { app, exchange, onState, saving } from "./server.js";

const TOAST_MILLISECONDS = 7000;
let toastTimer;
let editsSeen;
let straysSeen = 0;

export function toast(message, ...more) {
  show(text("div.notice", text("p", message), ...more));
  toastTimer = setTimeout(closeToast, TOAST_MILLISECONDS);
}

/** Show a message that stays until it is closed, or until another takes its place. */
export function warn(message) {
  show(text("div.notice.is-warning", text("p", message), button("", "Close", closeToast)));
}

export const report = (error) => warn(error.message);
export const closeToast = () => show();

function show(...content) {
  clearTimeout(toastTimer);
  byId("toast").replaceChildren(...content);
}

const remedy = (name) => () => saving(() => exchange(`losses/${name}`, {})).catch(report);
const alert = (message, ...buttons) => text("div.notice.is-warning", text("p", message), ...buttons);

function alerts({ file, model }) {
  if (app.isCutOff) {
    return [alert(`The app has stopped. What was marked as saved is in ${file.name}. ` +
      "Start the app again, and open its new link.")];
  }
  const seeStrays = () => {
    straysSeen = file.strays;
    drawAlerts(app.state);
  };
  return [
    file.trouble && alert(file.trouble, file.isGone && button(".primary", "Write it again", remedy("restore"))),
    !file.trouble && file.lost > 0 && alert(
      `${file.name} no longer has ${counted(file.lost, "change")} that you made here. ` +
      "A spreadsheet may have saved an older copy over it.",
      button(".primary", "Put back", remedy("restore")), button("", "Keep the file as it is", remedy("accept"))),
    file.strays > straysSeen && alert(
      `${file.name} has ${counted(file.strays, "row")} whose photo is gone, has changed, or is new since the app ` +
      "started. Such rows are kept, and the model does not learn from them.", button("", "Close", seeStrays)),
    model.error && alert(`${model.error} Your labels are still saved.`),
  ];
}

function drawAlerts(state) {
  const { trouble, lost, strays } = state.file;
  redraw(byId("alerts"), [app.isCutOff, trouble, lost, strays, straysSeen, state.model.error], () => alerts(state));
}

onState((state) => {
  const { name, edits, caution } = state.file;
  drawAlerts(state);
  if (edits > editsSeen) toast(`Another program changed ${name}, and its changes have been taken in. ${caution}`);
  editsSeen = edits;
});
