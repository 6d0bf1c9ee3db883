const viewer = document.getElementById("viewer");
const shown = document.getElementById("shown");
let opener = null;

function show(button) {
  opener = button;
  shown.replaceChildren(document.getElementById(`detail${button.dataset.open}`).content.cloneNode(true));
  if (!viewer.open) viewer.showModal();
  if (button.dataset.choose) choose(button.dataset.choose);
}

// Goes through the photos in the order of the section that the viewer was opened from.
function step(by) {
  const buttons = [...opener.closest("section").querySelectorAll("[data-open]")].filter((button) => !button.hidden);
  show(buttons[(buttons.indexOf(opener) + by + buttons.length) % buttons.length]);
}

// Marks an item and its children. Choosing it again lets it go.
function choose(id) {
  const items = [...shown.querySelectorAll("[data-item]")];
  const again = items.some((item) => item.dataset.item === id && item.classList.contains("chosen"));
  for (const item of items) {
    item.classList.toggle("chosen", !again && item.dataset.item === id);
    item.classList.toggle("child", !again && item.dataset.parent === id);
  }
  shown.querySelector(".drawing").classList.toggle("choosing", !again && id !== null);
  shown.querySelector(".rays")?.remove();
  const words = shown.querySelector(".chosen .words");
  if (words) {
    const rays = words.cloneNode();
    rays.setAttribute("class", "rays");
    rays.setAttribute("d", words.getAttribute("d").replaceAll("M", `M${words.dataset.centre}L`));
    words.before(rays);
  }
}

function press(button) {
  for (const other of button.parentElement.children) other.setAttribute("aria-pressed", other === button);
}

function showLevel(button) {
  press(button);
  choose(null);
  for (const part of shown.querySelectorAll("[data-level]")) {
    part.classList.toggle("off", !["all", part.dataset.level].includes(button.dataset.show));
  }
}

function filter(button) {
  press(button);
  for (const photo of document.querySelectorAll("[data-status]")) {
    photo.hidden = !["all", photo.dataset.status].includes(button.dataset.filter);
  }
}

document.addEventListener("click", (event) => {
  const target = event.target.closest("button") ?? event.target.closest("[data-item]");
  const data = target?.dataset ?? {};
  if (event.target === viewer || "close" in data) viewer.close();
  else if (data.open) show(target);
  else if (data.step) step(Number(data.step));
  else if (data.item) choose(data.item);
  else if (data.show) showLevel(target);
  else if (data.filter) filter(target);
});

document.addEventListener("keydown", (event) => {
  const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (by && viewer.open) step(by);
});
