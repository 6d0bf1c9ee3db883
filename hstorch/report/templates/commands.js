// For a POSIX shell, in which nothing between single quotes has a meaning.
const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

// Shows a command with these further words, or the problem that stands in its way, or nothing.
function offer(command, words, problem = "") {
  const line = ["python", "train.py", ...JSON.parse(command.dataset.words), ...words].map(quoted).join(" ");
  one("code", command).textContent = line;
  one("[data-copy]", command).textContent = "Copy";
  one(".ready", command).hidden = Boolean(problem) || !words.length;
  Object.assign(one(".problem", command), { textContent: problem, hidden: !problem });
}

// The same as a file, for the command's link.
function offerFile(command, json) {
  one("a[download]", command).href = `data:application/json;charset=utf-8,${encodeURIComponent(json.toWellFormed())}`;
}

on("click", "[data-copy]", async (button) => {
  const code = one("code", button.parentElement);
  getSelection().selectAllChildren(code);
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    button.textContent = "Selected"; // the browser keeps the clipboard to the keyboard
  }
});
