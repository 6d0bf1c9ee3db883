// The part of the address after #. Safari throws after 100 changes in 30 s, so a long run of them is written late.
const [SPAN, BURST] = [30_000, 80];
const PACE = 2000; // ms to each change after a burst
let changes = []; // their times, within the span
let pending = null;
let timer = null;

const address = () => pending ?? location.hash;

function forgetPending() {
  clearTimeout(timer);
  pending = timer = null;
}

function replaceAddress(hash) {
  pending = hash;
  if (timer !== null) return;
  const write = () => {
    changes.push(performance.now());
    history.replaceState(history.state, "", pending);
    forgetPending();
  };
  changes = changes.filter((time) => time > performance.now() - SPAN);
  if (changes.length >= BURST) timer = setTimeout(write, PACE);
  else write();
}
