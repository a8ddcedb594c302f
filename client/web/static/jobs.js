// Changes the query of the jobs pages in place, which keeps the focus and every scroll position.

const FILTER_DELAY_MS = 200; // Spares the master a listing for each typed character.
let filterTimer;

function applyJobFilter(form) {
  const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
  history.replaceState(null, "", `?${query}`);
  clearTimeout(filterTimer);
  filterTimer = setTimeout(tryRefreshPage, FILTER_DELAY_MS);
}

for (const type of ["input", "change", "submit"]) {
  document.addEventListener(type, (event) => {
    const form = event.target.closest(".job-filter");
    if (!form) return;
    event.preventDefault();
    // A text field also sends `change` when it loses the focus, for example to a link.
    if (type !== "change" || event.target.matches("select")) applyJobFilter(form);
  });
}

document.addEventListener("click", (event) => {
  const link = event.target.closest(":is(#result, #stages, #selection, #timeline) a[href^='?']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  history.pushState(null, "", link.href);
  tryRefreshPage();
});

addEventListener("popstate", () => tryRefreshPage());
