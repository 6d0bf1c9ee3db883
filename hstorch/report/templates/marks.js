// Photos that the reader marks as good or faulty become a command. An open photo is made anew, so they are kept here.
const marking = one("#marking");
const marks = new Map(); // by path: null for a good photo, and else its fault's label

function showMarks() {
  const form = one(".mark", shown);
  if (form) {
    const label = marks.get(form.dataset.path);
    one("[data-mark=good]", form).setAttribute("aria-pressed", label === null);
    one("[data-mark=faulty]", form).setAttribute("aria-pressed", typeof label === "string");
    const field = one("input", form);
    field.hidden = typeof label !== "string";
    if (field !== document.activeElement) field.value = label ?? "";
  }
  for (const card of all("#photos [data-open]")) {
    const label = marks.get(card.dataset.path);
    one(".marked", card).textContent = label === undefined ? "" : label === null ? "marked good" : `marked ${label || "faulty"}`;
  }
  const [good, faulty] = [[], new Map()];
  for (const [path, label] of marks) {
    const [file, name] = [marking.closest("[data-root]").dataset.root + path, label || "fault"];
    if (label === null) good.push(file);
    else faulty.set(name, [...(faulty.get(name) ?? []), file]);
  }
  const lists = Object.entries({ accept: good.length && good, reject: faulty.size && Object.fromEntries(faulty) }).filter(([, list]) => list);
  offer(marking, lists.map(([key, list]) => `${key}=${JSON.stringify(list)}`));
  offerFile(marking, JSON.stringify(Object.fromEntries(lists)));
  one(".key", marking).textContent = lists.map(([key]) => `${key}=marks.json`).join(" ");
}

on("click", "[data-mark]", (button) => {
  const form = button.closest(".mark");
  if (isPressed(button)) marks.delete(form.dataset.path);
  else marks.set(form.dataset.path, button.dataset.mark === "good" ? null : "");
  showMarks();
  if (marks.get(form.dataset.path) === "") one("input", form).focus();
});
on("input", ".mark input", (field) => {
  marks.set(field.closest(".mark").dataset.path, field.value.trim());
  showMarks();
});
after("show", showMarks);
