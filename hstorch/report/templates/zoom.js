// A stage scrolls over a sheet that is `zoom` times as wide. The stages of a view zoom and pan together.
const MOST_ZOOM = 8;
const ZOOM_STEP = 1.5;
let zoom = 1;
let dragged = 0; // pixels since the mouse went down

const stages = () => all(".stage", shown);

// The point of the sheet that lies at `at` in the stage. Both are shares of the width and the height.
function pointAt(stage, at = [0.5, 0.5]) {
  return [(stage.scrollLeft / stage.clientWidth + at[0]) / zoom, (stage.scrollTop / stage.clientHeight + at[1]) / zoom];
}

function bring(stage, point, at = [0.5, 0.5]) {
  stage.scrollTo((point[0] * zoom - at[0]) * stage.clientWidth, (point[1] * zoom - at[1]) * stage.clientHeight);
}

function shareOf(element, x, y) {
  const box = element.getBoundingClientRect();
  return [(x - box.left) / box.width, (y - box.top) / box.height];
}

function chosenPoint() {
  const box = one(".drawing .chosen", shown)?.getBoundingClientRect();
  return box?.width ? shareOf(one(".sheet", shown), box.left + box.width / 2, box.top + box.height / 2) : null;
}

function zoomTo(wanted, point, at) {
  zoom = clamp(wanted, 1, MOST_ZOOM);
  one("[data-zoom=fit]").textContent = `${Number(zoom.toFixed(1))}×`;
  for (const stage of stages()) {
    stage.style.setProperty("--zoom", zoom);
    stage.classList.toggle("zoomed", zoom > 1);
    stage.tabIndex = zoom > 1 ? 0 : -1;
    bring(stage, point, at);
  }
  announce("layout");
}

function zoomBy(command) {
  const wanted = { in: zoom * ZOOM_STEP, out: zoom / ZOOM_STEP, fit: 1 }[command];
  zoomTo(wanted, (zoom === 1 && chosenPoint()) || pointAt(stages()[0]));
}

on("click", "[data-zoom]", (button) => zoomBy(button.dataset.zoom));
on("keydown", "#viewer", (_, event) => {
  const command = { "+": "in", "=": "in", "-": "out", 0: "fit" }[event.key];
  if (command && isShortcut(event)) zoomBy(command);
});

shown.addEventListener(
  "wheel",
  (event) => {
    const stage = event.target.closest(".stage");
    const scrollsDialog = zoom === 1 && !event.ctrlKey && (event.deltaY > 0 || shown.scrollTop > 0);
    if (!stage || scrollsDialog || Math.abs(event.deltaX) > Math.abs(event.deltaY)) return;
    event.preventDefault();
    const at = shareOf(stage, event.clientX, event.clientY);
    zoomTo(zoom * ZOOM_STEP ** clamp(-event.deltaY / 100, -1, 1), pointAt(stage, at), at);
  },
  { passive: false },
);

// Where each stage was brought to follow another. Its own event comes a frame late, and must not pull that one back.
const followed = new WeakMap();
shown.addEventListener(
  "scroll",
  ({ target }) => {
    if (!target.matches(".stage") || followed.get(target) === String(pointAt(target))) return;
    followed.delete(target);
    for (const stage of stages().filter((other) => other !== target)) {
      bring(stage, pointAt(target));
      followed.set(stage, String(pointAt(stage)));
    }
  },
  { capture: true },
);

// A finger pans by scrolling; a mouse has to be helped.
on("pointerdown", "#shown", () => (dragged = 0));
on("pointermove", ".zoomed", (stage, event) => {
  if (event.pointerType !== "mouse" || event.buttons !== 1) return;
  dragged += Math.hypot(event.movementX, event.movementY);
  stage.scrollBy(-event.movementX, -event.movementY);
});
const endsDrag = (event) => dragged > 4 && event.target.closest(".stage") !== null;

after("show", () => zoomTo(1, [0.5, 0.5]));
after("choose", () => {
  const point = zoom > 1 && chosenPoint();
  if (point) for (const stage of stages()) bring(stage, point);
});
