// Moves the names in an open photo off each other. One that finds no room is hidden, until a zoom or a choice makes some.
const LABEL_SHIFTS = [-1, 0, 1, -2, 2]; // in lines, away from its corner: outside its box is best

const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;

function placeLabels() {
  const labels = all(".label", shown).filter(isShown);
  if (!labels.length) return;
  for (const label of labels) label.style.translate = "";
  const sheet = one(".sheet", shown).getBoundingClientRect();
  const boxes = new Map(labels.map((label) => [label, label.getBoundingClientRect()]));
  const taken = [];
  const chosenFirst = (a, b) => b.classList.contains("chosen") - a.classList.contains("chosen");
  for (const label of labels.sort(chosenFirst)) {
    const { left, right, top, height } = boxes.get(label);
    const line = (label.style.bottom ? -1 : 1) * (height + 1);
    const place = LABEL_SHIFTS.map((shift) => top + shift * line)
      .map((y) => ({ left, right, top: y, bottom: y + height }))
      .filter((box) => box.top > sheet.top - 1 && box.bottom < sheet.bottom + 1)
      .find((box) => !taken.some((other) => overlap(box, other)));
    label.style.visibility = place ? "" : "hidden";
    if (!place) continue;
    label.style.translate = `0 ${place.top - top}px`;
    taken.push(place);
  }
}

after("layout", placeLabels);
addEventListener("resize", placeLabels);
