// Holds the session key of this tab.
//
// localStorage has the key of the latest sign-in, for new tabs. sessionStorage has the key of this
// tab, so that it keeps acting as the user whom it shows. Unlike a cookie, neither is shared with
// the other ports of this host.

const SESSION_HEADER = "X-Minimr-Session";
const SESSION_STORAGE_KEY = "minimr-session";

let sessionKey = sessionStorage.getItem(SESSION_STORAGE_KEY) ?? "";

function setSessionKey(key) {
  sessionKey = key;
  sessionStorage.setItem(SESSION_STORAGE_KEY, key);
}

// Stores the key that the gateway issued for the token in the URL, and removes that token.
function storeIssuedSessionKey() {
  const key = document.querySelector("meta[name=session-key]")?.content;
  if (!key) return;
  setSessionKey(key);
  localStorage.setItem(SESSION_STORAGE_KEY, key);
  const url = new URL(location.href);
  url.searchParams.delete("token");
  history.replaceState(null, "", url);
}

// Switches to the key of the latest sign-in, unless this tab shows another user.
// Returns whether the key has changed.
function adoptLatestSessionKey() {
  const key = localStorage.getItem(SESSION_STORAGE_KEY);
  if (!key || key === sessionKey) return false;
  const isSameUser = key.split(":")[0] === sessionKey.split(":")[0];
  if (!isSameUser && !document.querySelector("main[data-locked]")) return false;
  setSessionKey(key);
  return true;
}

function fetchWithSession(url, options = {}) {
  return fetch(url, { ...options, headers: { [SESSION_HEADER]: sessionKey }, mode: "same-origin" });
}
