// The side panel: whether all is saved, how far the work is, how good the tags are, and the two ways to finish.

import { byId, counted, element, number, percent, redraw, text } from "./dom.js";
import { report, toast } from "./notices.js";
import { app, ask, onState, send } from "./server.js";

function meter(kind, share, upTo) {
  const part = (name, width) => {
    const span = text(name);
    span.style.width = `${100 * width}%`;
    return span;
  };
  return text(`div.meter${kind}`, upTo && part("span.range", upTo), part("span", share));
}

function labelled({ counts, unit }) {
  return text("div",
    text("p", text("b", number(counts.labelled)), ` of ${counted(counts.all, unit)} labelled`),
    meter(".good", counts.labelled / Math.max(1, counts.all - counts.leftOut)),
    counts.leftOut > 0 && text("small", `${number(counts.leftOut)} left out`));
}

function accuracy({ whole, attributes, cards, cardsNeeded, precision }) {
  if (!whole) {
    return text("div", text("p", "How good are the tags?"), meter("", Math.min(1, cards / cardsNeeded)),
      text("small", `Some cards are drawn at random to measure that. ${cards} of ${cardsNeeded} are done.`));
  }
  const rows = attributes.map(({ name, accuracy: own, publishable }) => text("tr",
    text("td.clipped", name), text("td", own ? percent(own.share) : "–"), text("td", percent(publishable))));
  return text("div",
    text("p", text("b", percent(whole.share)), " of tags are right"),
    meter("", whole.share, whole.high),
    text("small", `Likely ${percent(whole.low)} to ${percent(whole.high)}, from ${counted(cards, "random card")}.`),
    text("table", text("tr", text("td"), text("th", "right"), text("th", "publishable")), ...rows),
    text("small", `Publishable: about this share could go out unchecked, and be ${percent(precision)} right.`));
}

function encoding({ counts, model }) {
  const unreadable = model.unreadable > 0 && text("small", `${counted(model.unreadable, "photo")} cannot be read.`);
  if (model.encoded >= counts.all) return unreadable;
  return text("div", text("small", `Looking at the photos: ${number(model.encoded)} of ${number(counts.all)}`),
    meter("", model.encoded / counts.all), unreadable);
}

onState((state) => {
  const { counts, file, model, estimate } = state;
  const isStuck = app.isCutOff || Boolean(file.trouble);
  const saved = app.unsaved ? "Saving…" : `Saved in ${file.name}`;
  Object.assign(byId("saved"), { textContent: isStuck ? "Nothing can be saved" : saved, title: file.path });
  byId("saved").classList.toggle("bad", isStuck);
  byId("to-do").textContent = `${number(counts.toDo)} to do`;
  byId("all").textContent = number(counts.all);
  byId("suspects-count").textContent = state.suspects ? number(state.suspects) : "";
  const isEncoding = model.encoded < counts.all;
  byId("show-progress").textContent = isEncoding ? `Progress: ${percent(model.encoded / counts.all)} read` : "Progress";
  redraw(byId("progress"), [counts, estimate, model.encoded, model.unreadable], () =>
    [labelled(state), estimate && counts.toDo > 0 && accuracy(estimate), encoding(state)]);
});

/** Make a button run slow `work`, after the decisions that are under way. It says what it is `doing` meanwhile. */
function slowButton(id, doing, work) {
  const control = byId(id);
  const words = control.textContent;
  control.onclick = async () => {
    if (control.textContent === doing) return;
    control.textContent = doing;
    await ask("state").then(({ state }) => work(state)).catch(report);
    control.textContent = words;
  };
}

slowButton("export", "Making the table…", async ({ file, counts, model, unit }) => {
  const href = URL.createObjectURL(await (await send("finished.csv")).blob());
  const download = `${file.name.replace(/\.\w+$/, "")}-finished.csv`;
  element("a", { href, download }).click();
  const waiting = counts.all - model.encoded;
  toast(`${download} is among your downloads.` +
    (waiting ? ` It has no tags for about ${counted(waiting, unit)} that the model has yet to look at.` : ""));
});
slowButton("save-model", "Saving the model…", async ({ model }) => {
  await send("api/model", {});
  toast(`The model is saved in ${model.folder}. Give that to czsl-stage predict --from.`);
});
byId("show-progress").onclick = ({ target }) => (target.ariaExpanded = target.ariaExpanded !== "true");
