const one = (selector, root = document) => root.querySelector(selector);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const isShown = (element) => element.getClientRects().length > 0;
const clamp = (value, least, most) => Math.min(Math.max(value, least), most);
const commas = (count) => count.toLocaleString("en");

// Also for elements that are added later.
function on(type, selector, handle) {
  document.addEventListener(type, (event) => {
    const target = event.target.closest?.(selector);
    if (target) handle(target, event);
  });
}

// How the scripts tell each other of a change.
const announce = (name, detail) => document.dispatchEvent(new CustomEvent(`report:${name}`, { detail }));
const after = (name, handle) => document.addEventListener(`report:${name}`, (event) => handle(event.detail));

const isPressed = (button) => button.getAttribute("aria-pressed") === "true";

// One of a row of buttons.
function press(button) {
  for (const other of button.parentElement.children) other.setAttribute("aria-pressed", other === button);
}

function focusOn(element) {
  element.closest("details")?.setAttribute("open", "");
  if (element.tabIndex < 0) element.tabIndex = -1;
  element.focus({ preventScroll: true });
  element.scrollIntoView({ block: element.matches("a, button") ? "nearest" : "start" });
}
