// Keeps a dashboard page true while it is open, by fetching it again. Every page also works without this script.

import { morph } from "./morph.js";

const REFRESH_INTERVAL_MS = 2000;
const FETCH_TIMEOUT_MS = 8000;
// A page that is slow to make is fetched less often, so that watching a server does not add to its trouble.
const PAUSE_PER_FETCH_TIME = 4;
const MAX_INTERVAL_MS = 15000;

const page = /** @type {HTMLElement} */ (document.getElementById("page"));
const banner = /** @type {HTMLElement} */ (document.getElementById("offline"));
// The page that answers an action has another address than the one that was posted to.
const ownAddress = page.dataset.address;
// Of a snapshot, only the bar at the top is kept up to date.
const isSnapshot = page.querySelector("main[data-still]") !== null;

let timer = 0;
let isRefreshing = false;
let isSubmitting = false;

/**
 * Fetches the page and shows it. Gives what is wrong with the server, if that fails.
 * @returns {Promise<string | null>}
 */
async function refresh() {
  // `location.href` may hold a password, which fetch refuses.
  const address = location.origin + (isSnapshot ? "/frame" : location.pathname + location.search);
  const headers = { accept: "text/html" };
  let response, text;
  try {
    response = await fetch(address, { headers, signal: AbortSignal.timeout(FETCH_TIMEOUT_MS) });
    text = await response.text();
  } catch {
    return "The server is not answering.";
  }
  const fetched = new DOMParser().parseFromString(text, "text/html");
  const fresh = fetched.getElementById("page");
  if (fresh === null) {
    return `The server is not answering with this page, but with status ${response.status}.`;
  }
  morph(page, fresh);
  if (!isSnapshot) {
    document.title = fetched.title;
  }
  return null;
}

/**
 * @param {string | null} trouble
 * @returns {void}
 */
function showConnection(trouble) {
  const text = trouble === null ? "" : `${trouble} This is how things stood at ${page.dataset.asOf}.`;
  // A screen reader announces each change, even to the same words.
  if (banner.textContent !== text) {
    banner.textContent = text;
  }
  banner.hidden = trouble === null;
  // `disabled` would take the focus from the button.
  page.querySelectorAll(".action").forEach((action) => (action.ariaDisabled = trouble === null ? null : "true"));
}

/** @returns {Promise<void>} */
async function keepLive() {
  if (isRefreshing || document.hidden) {
    return;
  }
  clearTimeout(timer);
  isRefreshing = true;
  const began = performance.now();
  let pause = 0;
  try {
    const trouble = await refresh();
    showConnection(trouble);
    pause = trouble === null ? (performance.now() - began) * PAUSE_PER_FETCH_TIME : 0;
  } finally {
    isRefreshing = false;
    timer = setTimeout(keepLive, Math.min(Math.max(pause, REFRESH_INTERVAL_MS), MAX_INTERVAL_MS));
  }
}

document.addEventListener("visibilitychange", keepLive);

addEventListener("pageshow", (event) => {
  isSubmitting = false;
  if (event.persisted) {
    keepLive();
  }
});

addEventListener("click", (event) => {
  if (event.target instanceof Element && event.target.closest("[aria-disabled]") !== null) {
    event.preventDefault();
  }
});

// A double click would act twice, and show the second action's refusal in place of what came of the first.
addEventListener("submit", (event) => {
  if (event.target instanceof HTMLFormElement && event.target.method === "post") {
    if (isSubmitting) {
      event.preventDefault();
    }
    isSubmitting = true;
    setTimeout(() => (isSubmitting = false), FETCH_TIMEOUT_MS);
  }
});

addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof Element && event.target.matches("input, textarea, select");
  if (event.key === "/" && !isTyping && !event.ctrlKey && !event.metaKey && !event.altKey) {
    event.preventDefault();
    document.getElementById("search")?.focus();
  }
});

// Reloading the page must not repeat the action.
if (ownAddress !== undefined) {
  history.replaceState(null, "", ownAddress);
}
timer = setTimeout(keepLive, REFRESH_INTERVAL_MS);
