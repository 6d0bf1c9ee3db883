// A card has tags, such as "ok label:2", and is shown if it has those of every filter and its name is sought.
const cards = all("#photos [data-open]");
const search = one("#search");

const comparable = (text) => text.normalize("NFC").toLowerCase();
const hasTag = (card, tag) => !tag || card.dataset.tags.split(" ").includes(tag);

function applyFilters() {
  if (!search) return;
  const sought = comparable(search.value.trim());
  const tags = all("select[data-tags]").map((select) => select.value);
  const passes = (card) => comparable(card.dataset.path).includes(sought) && tags.every((tag) => hasTag(card, tag));
  const candidates = cards.filter(passes);
  for (const button of all("[data-filter]")) {
    one("small", button).textContent = candidates.filter((card) => hasTag(card, button.dataset.filter)).length;
  }
  const pressed = one("[data-filter][aria-pressed=true]")?.dataset.filter;
  const matches = new Set(candidates.filter((card) => hasTag(card, pressed)));
  for (const card of cards) card.hidden = !matches.has(card);
  for (const group of all("#photos .group")) group.hidden = !one("[data-open]:not([hidden])", group);
  one("#matches").textContent = `Showing ${matches.size} of the ${cards.length} on this page.`;
  one("#empty").hidden = matches.size > 0;
  announce("filter", [...matches]);
}

function clearFilters() {
  for (const field of all("#search, select[data-tags]")) field.value = "";
  if (one("[data-filter]")) press(one("[data-filter]"));
}

on("input", "#search, select[data-tags]", applyFilters);
on("click", "[data-filter]", (button) => {
  press(button);
  applyFilters();
});
on("click", "[data-clear]", () => {
  clearFilters();
  applyFilters();
  search.focus();
});
// A link to the photos that have something, such as a rule.
on("click", "[data-having]", (link) => {
  clearFilters();
  one("#having").value = link.dataset.having;
  applyFilters();
});
addEventListener("pageshow", applyFilters); // by then the browser has restored the fields
