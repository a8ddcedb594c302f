// Loads a page with the session key, polls for updates, and sends the requests of buttons.

const OFFLINE_MESSAGE = "The gateway does not answer. Start it with minimr up or minimr ui.";
const EXPIRED_MESSAGE = "The session has expired. Open the address that minimr ui --url prints.";
const MIN_POLL_INTERVAL_MS = 1000;
const MAX_POLL_INTERVAL_MS = 5000;

const notice = document.getElementById("notice");
const main = document.querySelector("main");

function showNotice(text) {
  notice.textContent = text;
  notice.hidden = !text;
}

let startedRefreshCount = 0;
let appliedRefreshIndex = 0;

// Returns whether the response has a success status.
async function refreshPage() {
  const refreshIndex = ++startedRefreshCount;
  const response = await fetchWithSession(location.href);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (refreshIndex > appliedRefreshIndex) { // A slow response must not undo a later one.
    appliedRefreshIndex = refreshIndex;
    page.querySelector("main").hidden = false;
    document.title = page.title;
    const focused = document.activeElement;
    for (const tag of ["header", "main"]) patchNode(document.querySelector(tag), page.querySelector(tag));
    if (focused !== document.activeElement) focused.focus({ preventScroll: true });
  }
  return response.ok;
}

async function tryRefreshPage() {
  try {
    const isSuccess = await refreshPage();
    if (notice.textContent === OFFLINE_MESSAGE) showNotice("");
    return isSuccess;
  } catch {
    showNotice(OFFLINE_MESSAGE);
    return false;
  }
}

async function pollForUpdates() {
  let intervalMs = MIN_POLL_INTERVAL_MS;
  while (true) {
    await new Promise((resolve) => setTimeout(resolve, intervalMs));
    if (document.hidden || !main.hasAttribute("data-live")) continue;
    const started = performance.now();
    // A page that is slow to build is polled less often. The duration of a failure is a timeout,
    // which says nothing about the master's load.
    const backoffMs = (await tryRefreshPage()) ? 5 * (performance.now() - started) : 0;
    intervalMs = Math.min(Math.max(MIN_POLL_INTERVAL_MS, backoffMs), MAX_POLL_INTERVAL_MS);
  }
}

// Returns the text of the response. Throws an error whose message is for the user.
async function sendRequest(method, url, body) {
  const response = await fetchWithSession(url, { method, body }).catch(() => {
    throw new Error(OFFLINE_MESSAGE);
  });
  const text = await response.text();
  if (!response.ok) throw new Error(response.status === 401 ? EXPIRED_MESSAGE : text);
  return text;
}

async function runAction(action) {
  try {
    await action();
    showNotice("");
  } catch (error) {
    showNotice(error.message);
  }
  await tryRefreshPage();
}

document.addEventListener("click", ({ target }) => {
  const { post, confirmation } = target.closest("[data-post]")?.dataset ?? {};
  if (post && (!confirmation || confirm(confirmation))) runAction(() => sendRequest("POST", post));
});

// A sign-in in another tab unlocks this one.
addEventListener("storage", () => {
  if (adoptLatestSessionKey()) tryRefreshPage();
});

async function loadPage() {
  storeIssuedSessionKey();
  // A navigation has no session header, so the gateway answers it with the locked page.
  if (main.hasAttribute("data-locked") && sessionKey) await tryRefreshPage();
  if (main.hasAttribute("data-locked") && adoptLatestSessionKey()) await tryRefreshPage();
  main.hidden = false;
  await pollForUpdates();
}

loadPage();
