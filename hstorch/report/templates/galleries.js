// Turns the kinds' galleries round, so that the least sure objects come first.
on("click", "[data-order]", (button) => {
  if (isPressed(button)) return;
  press(button);
  for (const card of all("#kinds article")) {
    const [first, rest] = all(".patches", card);
    const [patches, room] = [all(".patches > *", card).reverse(), first.children.length];
    first.replaceChildren(...patches.slice(0, room));
    rest?.replaceChildren(...patches.slice(room));
  }
});
