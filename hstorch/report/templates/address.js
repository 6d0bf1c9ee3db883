// The part of the address after #. Safari throws after 100 changes in 30 s, so a long run of them is written late.
const BURST = 30;
const PACE = 600; // ms to each change after a burst
let pending = null;
let paidUntil = 0;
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
    paidUntil = Math.max(paidUntil, performance.now()) + PACE;
    history.replaceState(history.state, "", pending);
    forgetPending();
  };
  const wait = paidUntil - performance.now() - BURST * PACE;
  if (wait > 0) timer = setTimeout(write, wait);
  else write();
}
