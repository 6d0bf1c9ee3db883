// Gives the verdicts anew under another threshold. A data-limit is the least threshold that its element passes.
const panel = one("#threshold");
const run = JSON.parse(panel?.dataset.run ?? "{}"); // its threshold, the model's, and [limit, photos] pairs by truth
let threshold = run.threshold;

const exceeds = (element) => Number(element.dataset.limit) > threshold;

function judge(photo) {
  for (const each of all("[data-limit]", photo)) each.classList.toggle("passed", !exceeds(each));
  photo.dataset.status = exceeds(photo) ? "anomalous" : "ok";
  one(".status", photo).textContent = photo.dataset.status;
  const mistake = { "faulty ok": "missed", "good anomalous": "false-alarm" }[`${photo.dataset.truth} ${photo.dataset.status}`];
  one(".mistake", photo).textContent = mistake?.replace("-", " ") ?? "";
  const kinds = all("[data-kind]", photo).filter(exceeds);
  photo.classList.toggle("unexplained", exceeds(photo) && !one(".reason:not(.passed)", photo));
  const tags = [photo.dataset.status, mistake, photo.dataset.label, ...kinds.map((kind) => `kind:${kind.dataset.kind}`)];
  photo.dataset.tags = tags.filter(Boolean).join(" ");
}

function countRun() {
  const sum = (pairs) => pairs.reduce((total, [, photos]) => total + photos, 0);
  const alarms = (pairs) => sum(pairs.filter(([limit]) => limit === null || limit > threshold));
  const outOf = (pairs) => `${commas(alarms(pairs))} of ${commas(sum(pairs))}`;
  const every = Object.values(run.photos).flat();
  const counts = {
    threshold,
    anomalous: commas(alarms(every)),
    ok: commas(sum(every) - alarms(every)),
    caught: outOf(run.photos.faulty),
    "false-alarms": outOf(run.photos.good),
  };
  for (const each of all("[data-count]")) each.textContent = counts[each.dataset.count];
}

// `source` is the field that is being edited, which is left as it is.
function moveThreshold(value, source) {
  threshold = value;
  for (const field of all("input", panel)) if (field !== source) field.value = value;
  panel.style.setProperty("--at", Math.min(value / one("[type=range]", panel).max, 1));
  cards.forEach(judge);
  countRun();
  applyFilters();
  if (one("#tuning")) offer(one("#tuning"), value === run.stored ? [] : [`threshold=${value}`]);
}

// Clear up to half the threshold, yellow below it, and red above.
function colourMap() {
  const peak = Number(one(".map", shown)?.dataset.peak);
  if (!peak) return;
  const unit = Math.max(threshold, peak / 2); // or a grave fault would cover the whole photo
  const levels = Array.from({ length: 32 }, (_, grey) => ((grey / 31) * peak) / unit);
  const table = (of) => levels.map(of).join(" ");
  one("#heat feFuncG").setAttribute("tableValues", table((level) => (level > 1 ? Math.max(0.1, 2.2 - 1.6 * level) : 0.85)));
  one("#heat feFuncA").setAttribute("tableValues", table((level) => clamp(0.8 * level - 0.4, 0, 0.42)));
}

function toggleMap() {
  const button = one("[data-map]");
  button.setAttribute("aria-pressed", !isPressed(button));
  viewer.classList.toggle("without-map", !isPressed(button));
}

on("input", "#threshold input", (field) => {
  if (Number.isFinite(field.valueAsNumber) && field.valueAsNumber >= 0) moveThreshold(field.valueAsNumber, field);
});
on("change", "#threshold input", (field) => (field.value = threshold));
on("click", "[data-threshold]", (button) => moveThreshold(Number(button.dataset.threshold)));
on("click", "[data-map]", toggleMap);
on("keydown", "#viewer", (_, event) => event.key === "m" && isShortcut(event) && toggleMap());
after("show", () => {
  judge(one("[data-status]", shown));
  one(".threshold", shown).textContent = threshold;
  colourMap();
  announce("layout");
});
after("filter", (matches) => {
  const [divider, first] = [one(".divider"), matches.findIndex((card) => !exceeds(card))];
  divider.hidden = first < 1;
  matches[first]?.before(divider);
});
if (panel) moveThreshold(threshold);
