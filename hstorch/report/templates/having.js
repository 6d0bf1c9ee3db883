// A photo that was sought for a rule or a kind opens with that one chosen, and its card shows where it is.
after("filter", (matches) => {
  const tag = one("#having").value;
  for (const card of matches) {
    const [template, mark] = [views.get(viewOf(card.hash)).content, one(".sought", card)];
    const keys = tag ? all(`.items [data-tags~="${tag}"]`, template).map((entry) => entry.dataset.item) : [];
    card.setAttribute("href", withItem(card.hash, keys[0]));
    card.classList.toggle("seeking", keys.length > 0);
    mark.replaceChildren(...keys.map((key) => one(`.drawing [data-item="${key}"] > *`, template).cloneNode()));
  }
});
