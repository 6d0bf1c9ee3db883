// Lets the reader draw boxes on a good photo: named parts, or areas to ignore. The rows of the list are the state.
const LEAST_SIDE = 1 / 200; // of the photo's longer side, below which training refuses a box

function editBoxes(editor) {
  const drawn = JSON.parse(editor.dataset.given); // photos, and boxes as [name, corners]
  const board = one(".board", editor);
  const [list, command] = [one("ul", editor), one(".command", editor.closest("section"))];
  const named = one("[type=text]", one("template", editor).content) !== null;
  let reference = drawn.photos[0];

  const boxRows = () => all("li", list);
  const cornerFields = (row) => all("[type=number]", row);
  const nameField = (row) => one("[type=text]", row) ?? one("[type=number]", row);
  const nameOf = (row) => (named ? nameField(row).value.trim() : "");
  const cornersOf = (row) => cornerFields(row).map((field) => field.valueAsNumber);
  const sidesOf = (photo) => [photo.width, photo.height, photo.width, photo.height];
  const setCorners = (row, corners) => cornerFields(row).forEach((field, n) => (field.value = Math.round(corners[n])));

  function addBox(name, corners) {
    const row = one("template", editor).content.firstElementChild.cloneNode(true);
    if (named) nameField(row).value = name;
    cornerFields(row).forEach((field, n) => (field.value = corners[n]));
    list.append(row);
    return row;
  }

  function isSound(corners) {
    const [x1, y1, x2, y2] = corners.map((value, n) => clamp(value, 0, sidesOf(reference)[n]));
    return Math.min(x2 - x1, y2 - y1) >= LEAST_SIDE * Math.max(reference.width, reference.height);
  }

  function drawBox(row) {
    const [x1, y1, x2, y2] = cornersOf(row).map((value, n) => (100 * value) / sidesOf(reference)[n]);
    const box = all("template", editor)[1].content.firstElementChild.cloneNode(true);
    Object.assign(box.style, { left: `${x1}%`, top: `${y1}%`, width: `${x2 - x1}%`, height: `${y2 - y1}%` });
    box.classList.toggle("chosen", row.contains(document.activeElement));
    one("bdi", box).textContent = nameOf(row);
    return box;
  }

  // A name that several boxes share gets a list of them.
  function boxesJson() {
    if (!named) return JSON.stringify(boxRows().map(cornersOf));
    const byName = new Map();
    for (const row of boxRows()) {
      const name = nameOf(row);
      byName.set(name, [...(byName.get(name) ?? []), cornersOf(row)]);
    }
    return JSON.stringify(Object.fromEntries([...byName].map(([name, boxes]) => [name, boxes.length > 1 ? boxes : boxes[0]])));
  }

  function showBoxes() {
    const [rows, json] = [boxRows(), boxesJson()];
    one(".drawn", board).replaceChildren(...rows.map(drawBox));
    one(".none", editor).hidden = rows.length > 0;
    let problem = "";
    if (named && !rows.every(nameOf)) problem = "Give each box a name.";
    if (!rows.map(cornersOf).every(isSound)) problem = "A box is tiny, inside out, or outside the photo.";
    const isAsGiven = json === drawn.json && reference === drawn.photos[0];
    const words = rows.length && !isAsGiven ? [`model.reference=${reference.path}`, `${named ? "model.boxes" : "ignore"}=${json}`] : [];
    offer(command, words, problem);
    if (named) offerFile(command, json);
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

  on("click", `#${editor.id} [data-add-box]`, () => {
    const corners = [0.4, 0.4, 0.6, 0.6].map((share, n) => Math.round(share * sidesOf(reference)[n]));
    nameField(addBox("", corners)).focus();
  });
  on("click", `#${editor.id} [data-remove-box]`, (button) => {
    const row = button.closest("li");
    const next = row.nextElementSibling ?? row.previousElementSibling;
    (next ? one("button", next) : one("[data-add-box]", editor)).focus();
    row.remove();
    showBoxes();
  });
  on("input", `#${editor.id} select`, (select) => {
    const [from, to] = [reference, drawn.photos[select.selectedIndex]].map(sidesOf);
    for (const row of boxRows()) setCorners(row, cornersOf(row).map((value, n) => (value * to[n]) / from[n]));
    reference = drawn.photos[select.selectedIndex];
    showReference();
  });
  list.addEventListener("input", showBoxes);
  list.addEventListener("focusin", showBoxes);

  for (const [name, corners] of drawn.boxes) addBox(name, corners);
  drawn.json = boxesJson();
  showReference();
}

all(".box-editor").forEach(editBoxes);
