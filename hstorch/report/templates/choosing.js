// An item of an open photo is drawn, listed and perhaps labelled. All of these share its data-item.
let chosen = null;

const entryOf = (key) => all(".items [data-item]", shown).find((entry) => entry.dataset.item === key);

function isOnLayer({ layer }) {
  const wanted = one("[data-show][aria-pressed=true]")?.dataset.show;
  return !layer || layer === wanted || (wanted === "parts" && layer !== "objects");
}

function choose(key) {
  const entry = entryOf(key);
  chosen = entry ? key : null;
  // A choice from another layer is shown with its parent and siblings, so that there is a way back.
  const parent = entry && !isOnLayer(entry.dataset) ? entry.dataset.parent : undefined;
  for (const item of all("[data-item]", shown)) {
    const data = item.dataset;
    const [isChosen, isChild] = [data.item === chosen, data.parent === chosen];
    const isKin = parent !== undefined && (data.parent === parent || data.item === parent);
    item.classList.toggle("chosen", isChosen);
    item.classList.toggle("child", isChild);
    item.classList.toggle("off", !(isOnLayer(data) || isChosen || isChild || isKin));
    one(":scope > button", item)?.setAttribute("aria-pressed", isChosen);
  }
  shown.classList.toggle("choosing", chosen !== null);
  const nothing = one(".nothing", shown);
  if (nothing) nothing.hidden = one(".items > :not(.off)", shown) !== null;
  drawRays();
  announce("layout");
}

// From the chosen part's centre to each of its words.
function drawRays() {
  one(".rays", shown)?.remove();
  const words = one(".chosen .words", shown);
  if (!words) return;
  const rays = words.cloneNode();
  rays.setAttribute("class", "rays");
  rays.setAttribute("d", words.getAttribute("d").replaceAll("M", `M${words.dataset.centre}L`));
  words.before(rays);
}

function chooseAndRemember(key) {
  const focused = document.activeElement;
  choose(key);
  if (!leaving) replaceAddress(withItem(address(), chosen));
  if (!isShown(focused)) (chosen === null ? shown : one("button", entryOf(chosen))).focus({ preventScroll: true });
  revealEntry();
}

const revealEntry = () => entryOf(chosen)?.scrollIntoView({ block: "nearest" });

// Choosing an item again lets it go.
on("click", ".drawing, .items > li > button", (target, event) => {
  if (endsDrag(event)) return;
  const data = event.target.closest("[data-item]")?.dataset;
  if (data && data.item === chosen) chooseAndRemember(isOnLayer(data) ? null : data.parent);
  else chooseAndRemember(data?.item);
  if (!target.matches(".drawing")) announce("choose");
});
on("click", "[data-show]", (button) => {
  press(button);
  chooseAndRemember(null);
});
after("show", (key) => {
  choose(key);
  revealEntry();
});
