// The dialog shows the template that the address names, such as #photo=a.jpg&item=3. So Back closes it.
const viewer = one("#viewer");
const shown = one("#shown");

const fieldsOf = (hash) => new URLSearchParams(hash.slice(1));
const withItem = (hash, item) => hash.replace(/&item=.*/, "") + (item ? `&item=${item}` : "");

function viewOf(hash) {
  const fields = fieldsOf(hash);
  fields.delete("item");
  return fields.toString();
}

const views = new Map(all("template[data-address]").map((template) => [viewOf(template.dataset.address), template]));
let opener = null; // the link to what is shown, which gets the focus back
let landing = null; // or the place that a link in the dialog leads to
let leaving = false;
let pressedBackdrop = false;

function followAddress() {
  const view = viewOf(address());
  leaving = false;
  if (views.has(view)) return show(view);
  if (!shown.hasChildNodes()) return;
  shown.replaceChildren();
  viewer.close();
  focusOn(landing ?? (opener && !opener.closest("[hidden]") ? opener : one("#photos")));
  landing = null;
}

function show(view) {
  if (!opener || viewOf(opener.hash) !== view) {
    opener = [...all("#photos [data-open]"), ...all("[data-open]")].find((link) => viewOf(link.hash) === view);
  }
  const hadFocus = shown.contains(document.activeElement);
  shown.replaceChildren(views.get(view).content.cloneNode(true));
  viewer.dataset.view = [...fieldsOf(address()).keys()][0];
  if (!viewer.open) {
    viewer.showModal();
    one("[data-close]").focus();
  }
  shown.scrollTop = 0;
  const links = neighbours();
  one("#position").textContent = `${links.indexOf(opener) + 1} of ${links.length}`;
  announce("show", fieldsOf(address()).get("item"));
  if (hadFocus) (all(".items button", shown).find(isShown) ?? shown).focus({ preventScroll: true });
}

// The links that the arrows go through: those beside the opener that no filter hides.
function neighbours() {
  const links = all(`[data-open][href^="#${viewer.dataset.view}="]`, opener.closest("[data-steps]"));
  return links.filter((link) => link === opener || !link.closest("[hidden]"));
}

function step(by) {
  if (leaving) return;
  const links = neighbours();
  opener = links.at((links.indexOf(opener) + by) % links.length);
  replaceAddress(opener.hash);
  followAddress();
}

function leave() {
  if (leaving) return; // a second step back would leave the page
  forgetPending();
  if (history.state?.opened) {
    leaving = true;
    history.back();
  } else {
    history.replaceState(null, "", location.href.split("#")[0]);
    followAddress();
  }
}

const hasModifier = (event) => event.ctrlKey || event.metaKey || event.altKey;
const isShortcut = (event) => !hasModifier(event) && !event.target.matches("input");

on("click", "[data-open]", (link, event) => {
  if (hasModifier(event) || event.shiftKey) return;
  event.preventDefault();
  opener = link;
  forgetPending();
  history.pushState({ opened: true }, "", link.hash);
  followAddress();
});
on("click", "#shown a", (link) => (landing = one(link.hash)));
on("click", "[data-step]", (button) => step(Number(button.dataset.step)));
on("click", "[data-close]", leave);
on("keydown", "#viewer", (_, event) => {
  const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (by && isShortcut(event) && !event.target.matches(".zoomed")) step(by);
});
// A click on the backdrop closes it, but not a drag that ends there.
viewer.addEventListener("pointerdown", (event) => (pressedBackdrop = event.target === viewer));
viewer.addEventListener("click", (event) => pressedBackdrop && event.target === viewer && leave());
viewer.addEventListener("cancel", (event) => {
  event.preventDefault();
  leave();
});
// A browser may close the dialog without asking.
viewer.addEventListener("close", () => !viewer.open && shown.hasChildNodes() && leave());
addEventListener("hashchange", () => {
  forgetPending();
  followAddress();
});
