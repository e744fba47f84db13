// The view "Names": every attribute's labels, to add, rename, merge and remove.

import { button, byId, element, number, redraw, sentence, text } from "./dom.js";
import { addressOfLabel } from "./filters.js";
import { report, toast } from "./notices.js";
import { pick } from "./picker.js";
import { app, exchange, saving } from "./server.js";

export function drawNames() {
  const sheet = byId("sheet");
  const focused = [...sheet.children].findIndex((panel) => panel.contains(document.activeElement));
  redraw(sheet, app.state.attributes, () => app.state.attributes.map(panel));
  const input = sheet.children[focused]?.querySelector("input");
  if (document.activeElement === document.body) input?.focus({ preventScroll: true });
}

function change(kind, body) {
  const saved = saving(() => exchange(`labels/${kind}`, body));
  return saved.then(({ title }) => toast(`${sentence(title)}: saved.`), report);
}

function panel({ name, labels, several }, attribute) {
  const input = element("input", { placeholder: "A new label", "aria-label": `A new label for ${name}` });
  return element("section.panel", { "aria-label": name },
    text("h2", name, several && text("small", " · several values")),
    form(input, "Add", () => change("add", { names: [[attribute, input.value]] })),
    text("ul", ...labels.map(([label, count]) => row(attribute, label, count))),
    !labels.length && text("p.faint", "The cards ask for this once it has a label."));
}

function form(input, words, submit, ...more) {
  const onsubmit = (event) => {
    event.preventDefault();
    if (input.value.trim()) submit();
  };
  return element("form", { onsubmit }, input, text("button", words), ...more);
}

function row(attribute, label, count) {
  const { name, labels } = app.state.attributes[attribute];
  const others = labels.map(([other]) => other).filter((other) => other !== label);
  const renameTo = (newName) => change("rename", { attribute, label, name: newName });
  const merge = async ({ target }) => {
    const chosen = await pick({ title: `Merge “${label}” into`, anchor: target, labels: others, isClosed: true });
    if (chosen) await renameTo(chosen[0]);
  };
  const rename = () => {
    const input = element("input", { value: label, "aria-label": `New name for ${label}` });
    const cancel = () => {
      item.replaceChildren(...parts);
      parts[2].focus();
    };
    input.addEventListener("keydown", ({ key }) => key === "Escape" && cancel());
    const submit = () => (input.value === label ? cancel() : renameTo(input.value));
    item.replaceChildren(form(input, "Save", submit, button(".quiet", "Cancel", cancel)));
    input.focus();
    input.select();
  };
  const control = (words, onclick, disabled) =>
    element("button.quiet", { onclick, disabled, "aria-label": `${words} ${label}` }, words);
  const parts = [
    element("a.clipped", { href: addressOfLabel(name, label), title: label }, label),
    text("small", number(count)),
    control("Rename", rename, false),
    control("Merge", merge, !others.length),
    control("Remove", () => change("remove", { attribute, label }), count > 0),
  ];
  const item = text("li", ...parts);
  return item;
}
