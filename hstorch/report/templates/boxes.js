// Lets the reader draw boxes for parts on a training photo. The rows of the list are the state; the rest follows them.
const editor = one("#box-editor");
const drawn = JSON.parse(editor.dataset.given); // photos, and boxes as [name, corners]
const board = one(".board", editor);
const LEAST_SIDE = 1 / 200; // of the photo's longer side, below which training refuses a box
let reference = drawn.photos[0];

const boxRows = () => all("#box-list li");
const cornerFields = (row) => all("[type=number]", row);
const nameField = (row) => one("[type=text]", row);
const cornersOf = (row) => cornerFields(row).map((field) => field.valueAsNumber);
const sidesOf = (photo) => [photo.width, photo.height, photo.width, photo.height];
const setCorners = (row, corners) => cornerFields(row).forEach((field, n) => (field.value = Math.round(corners[n])));

function addBox(name, corners) {
  const row = one("#box-row").content.firstElementChild.cloneNode(true);
  nameField(row).value = name;
  cornerFields(row).forEach((field, n) => (field.value = corners[n]));
  one("#box-list").append(row);
  return row;
}

function isSound(corners) {
  const [x1, y1, x2, y2] = corners.map((value, n) => clamp(value, 0, sidesOf(reference)[n]));
  return Math.min(x2 - x1, y2 - y1) >= LEAST_SIDE * Math.max(reference.width, reference.height);
}

function drawBox(row) {
  const [x1, y1, x2, y2] = cornersOf(row).map((value, n) => (100 * value) / sidesOf(reference)[n]);
  const box = one("#box-shape").content.firstElementChild.cloneNode(true);
  Object.assign(box.style, { left: `${x1}%`, top: `${y1}%`, width: `${x2 - x1}%`, height: `${y2 - y1}%` });
  box.classList.toggle("chosen", row.contains(document.activeElement));
  one("bdi", box).textContent = nameField(row).value.trim();
  return box;
}

// A name that several boxes share gets a list of them.
function boxesJson() {
  const named = new Map();
  for (const row of boxRows()) {
    const name = nameField(row).value.trim();
    named.set(name, [...(named.get(name) ?? []), cornersOf(row)]);
  }
  return JSON.stringify(Object.fromEntries([...named].map(([name, boxes]) => [name, boxes.length > 1 ? boxes : boxes[0]])));
}

function showBoxes() {
  const [rows, json] = [boxRows(), boxesJson()];
  one(".drawn", board).replaceChildren(...rows.map(drawBox));
  one("#no-boxes").hidden = rows.length > 0;
  let problem = "";
  if (rows.some((row) => !nameField(row).value.trim())) problem = "Give each box a name.";
  if (!rows.map(cornersOf).every(isSound)) problem = "A box is tiny, inside out, or outside the photo.";
  const isAsGiven = json === drawn.json && reference === drawn.photos[0];
  const words = rows.length && !isAsGiven ? [`model.reference=${reference.path}`, `model.boxes=${json}`] : [];
  offer(one("#boxing"), words, problem);
  one("#boxing a").href = `data:application/json;base64,${btoa(String.fromCharCode(...new TextEncoder().encode(json)))}`;
}

function showReference() {
  board.style.setProperty("--ratio", reference.width / reference.height);
  one("svg", board).setAttribute("viewBox", `0 0 ${reference.width} ${reference.height}`);
  one("use", board).setAttribute("href", `#${reference.picture}`);
  showBoxes();
}

function pixelAt(event) {
  return shareOf(board, event.clientX, event.clientY).map((share, n) => clamp(share, 0, 1) * sidesOf(reference)[n]);
}

board.addEventListener("pointerdown", (down) => {
  if (down.button !== 0 || !down.isPrimary) return;
  down.preventDefault();
  board.setPointerCapture(down.pointerId);
  const [[x, y], row, gesture] = [pixelAt(down), addBox("", [0, 0, 0, 0]), new AbortController()];
  const during = (type, handle) => board.addEventListener(type, handle, { signal: gesture.signal });
  during("pointermove", (move) => {
    const [toX, toY] = pixelAt(move);
    setCorners(row, [Math.min(x, toX), Math.min(y, toY), Math.max(x, toX), Math.max(y, toY)]);
    showBoxes();
  });
  const finish = (event) => {
    gesture.abort();
    if (event.type === "pointerup" && isSound(cornersOf(row))) nameField(row).focus();
    else row.remove();
    showBoxes();
  };
  during("pointerup", finish);
  during("pointercancel", finish);
});

on("click", "[data-add-box]", () => {
  const corners = [0.4, 0.4, 0.6, 0.6].map((share, n) => Math.round(share * sidesOf(reference)[n]));
  nameField(addBox("", corners)).focus();
});
on("click", "[data-remove-box]", (button) => {
  const row = button.closest("li");
  const next = row.nextElementSibling ?? row.previousElementSibling;
  (next ? one("button", next) : one("[data-add-box]")).focus();
  row.remove();
  showBoxes();
});
on("input", "#reference", (select) => {
  const [from, to] = [reference, drawn.photos[select.selectedIndex]].map(sidesOf);
  for (const row of boxRows()) setCorners(row, cornersOf(row).map((value, n) => (value * to[n]) / from[n]));
  reference = drawn.photos[select.selectedIndex];
  showReference();
});
on("input", "#box-list", showBoxes);
on("focusin", "#box-list", showBoxes);

for (const [name, corners] of drawn.boxes) addBox(name, corners);
drawn.json = boxesJson();
showReference();
