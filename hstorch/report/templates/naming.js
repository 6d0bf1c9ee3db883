// Turns the names typed for objects or kinds, and the kinds ticked to be dropped, into a command.
function offerNames() {
  const command = one("#naming");
  if (!command) return;
  const dropped = all("[data-drop]:checked").map((box) => box.dataset.drop);
  const fields = all("[data-name-of]").filter((field) => !dropped.includes(field.dataset.nameOf));
  const nameIn = (field) => field.value.trim() || field.defaultValue;
  const changed = fields.filter((field) => nameIn(field) !== field.defaultValue);
  const words = changed.map((field) => `names.${field.dataset.nameOf}=${nameIn(field)}`);
  if (dropped.length) words.push(`drop=[${dropped}]`);

  const names = fields.map(nameIn);
  // Objects of one kind may share a name, and are then numbered.
  const kinds = fields.map((field) => field.closest("[data-alike]")?.dataset.alike ?? field.dataset.nameOf);
  const twice = names.find((name, place) => kinds[names.indexOf(name)] !== kinds[place]);
  let problem = "";
  if (twice && command.closest("[data-distinct]")) problem = `Two objects are called “${twice}”. Give each its own name.`;
  if (changed.some((field) => nameIn(field) === "null")) problem = "On a command line, “null” means no name. Choose another.";
  offer(command, words, problem);
}

on("input", "[data-name-of], [data-drop]", offerNames);
addEventListener("pageshow", offerNames);
