// Objects that the reader names or rejects become a COCO file. An open photo is made anew, so they are kept here.
const teaching = one("#teaching");
const examples = new Map(); // names, by the JSON of [path, width, height, box]
const IGNORE = "ignore";
const ANCHORS = 5;

// One name on a kind would name all of it. So a few of its surest objects are examples of its present name.
function withAnchors() {
  const forms = [...views.values()].flatMap((view) => all("[data-example]", view.content));
  const score = (form) => Number(form.dataset.score);
  const named = forms.filter((form) => (examples.get(form.dataset.example) ?? IGNORE) !== IGNORE);
  const anchors = [...new Set(named.flatMap((form) => [form.dataset.name, examples.get(form.dataset.example)]))].flatMap((name) =>
    forms
      .filter((form) => form.dataset.name === name && !examples.has(form.dataset.example))
      .sort((a, b) => score(b) - score(a))
      .slice(0, ANCHORS),
  );
  return [...examples, ...anchors.map((form) => [form.dataset.example, form.dataset.name])];
}

function examplesAsCoco() {
  const rows = withAnchors().map(([key, name]) => [...JSON.parse(key), name]);
  const photos = [...new Map(rows.map(([path, width, height]) => [path, { file_name: path, width, height }])).values()];
  const names = [...new Set(rows.map((row) => row.at(-1)))];
  return JSON.stringify({
    images: photos.map((photo, id) => ({ id, ...photo })),
    categories: names.map((name, id) => ({ id, name })),
    annotations: rows.map(([path, , , [x1, y1, x2, y2], name], id) => ({
      id,
      image_id: photos.findIndex((photo) => photo.file_name === path),
      category_id: names.indexOf(name),
      bbox: [x1, y1, x2 - x1, y2 - y1],
    })),
  });
}

function showExamples() {
  for (const form of all("[data-example]", shown)) {
    const [name, field] = [examples.get(form.dataset.example) ?? "", one("input", form)];
    if (field !== document.activeElement) field.value = name === IGNORE ? "" : name;
    one("[data-reject]", form).setAttribute("aria-pressed", name === IGNORE);
  }
  const coco = examplesAsCoco();
  offer(teaching, examples.size ? [`examples=${coco}`] : []);
  offerFile(teaching, coco);
}

function setExample(control, name) {
  const key = control.closest("[data-example]").dataset.example;
  if (name) examples.set(key, name);
  else examples.delete(key);
  showExamples();
}

on("input", "[data-example] input", (field) => setExample(field, field.value.trim()));
on("click", "[data-reject]", (button) => setExample(button, isPressed(button) ? "" : IGNORE));
after("show", showExamples);
