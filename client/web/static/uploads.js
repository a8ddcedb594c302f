// Uploads files, and shows the progress and the outcome of each. See directory.html.

// A browser opens six connections to a host. The rest are for polling and for other tabs.
const MAX_PARALLEL_REQUESTS = 3;
// A request costs the cluster far more than a small file's data, so small files share one.
const MAX_BATCH_LENGTH = 64;
const MAX_BATCHED_FILE_BYTES = 256 * 1024;
const UPLOAD_STATE_LABELS = {
  stored: "stored", sending: "in progress", waiting: "waiting",
  conflict: "not replaced", failed: "failed", cancelled: "cancelled",
};

let uploads = [];

function filterUploads(...states) {
  return uploads.filter((upload) => states.includes(upload.state));
}

function setUploadState(upload, state, text) {
  const { row } = upload;
  upload.state = row.dataset.state = state;
  row.querySelector(".state").textContent = text;
  row.querySelector("progress").hidden = state !== "sending";
  row.querySelector("button").hidden = state !== "conflict";
}

function reportConflict(upload) {
  setUploadState(upload, "conflict", "A file with this name exists.");
}

function queueUpload(upload, mayReplace) {
  upload.mayReplace = mayReplace;
  upload.mayShareRequest = upload.file.size <= MAX_BATCHED_FILE_BYTES;
  setUploadState(upload, "waiting", "Waiting");
}

async function addUploads(directory, files) {
  const panel = document.getElementById("uploads");
  const added = files.map((file) => {
    const row = panel.querySelector("template").content.firstElementChild.cloneNode(true);
    const upload = { directory, file, row };
    row.querySelector(".name").textContent = file.name;
    row.querySelector("button").addEventListener("click", () => replaceFiles([upload]));
    panel.querySelector("tbody").append(row);
    setUploadState(upload, "checking", "Waiting");
    return upload;
  });
  uploads = uploads.concat(added);
  advanceUploads();
  // If this fails, each upload reports the cause or the conflict itself.
  const names = await sendRequest("POST", "/actions/list-files", new URLSearchParams({ path: directory }))
    .then((text) => new Set(JSON.parse(text)), () => new Set());
  for (const upload of added.filter(({ state }) => state === "checking")) {
    if (names.has(upload.file.name)) reportConflict(upload);
    else queueUpload(upload, false);
  }
  sortUploadRows();
  advanceUploads();
}

function replaceFiles(conflicts) {
  for (const upload of conflicts) queueUpload(upload, true);
  advanceUploads();
}

// Returns the first of `waiting`, and the others that can share its request.
function selectBatch(waiting) {
  const [first] = waiting;
  if (!first.mayShareRequest) return [first];
  const byName = Map.groupBy(
    waiting.filter((other) => other.mayShareRequest && other.mayReplace === first.mayReplace),
    ({ file }) => file.name,
  );
  return byName.values().take(MAX_BATCH_LENGTH).map(([upload]) => upload).toArray();
}

function encodeBatch(batch) {
  const [{ directory, file, mayReplace }] = batch;
  if (batch.length === 1) {
    const path = [...directory.split("/").filter(Boolean), file.name].map(encodeURIComponent).join("/");
    return { method: "PUT", url: `/files/${path}?replace=${mayReplace}`, body: file };
  }
  const body = new FormData();
  body.append("path", directory);
  body.append("replace", mayReplace);
  for (const upload of batch) {
    body.append("name", upload.file.name);
    body.append("content", upload.file, "content");
  }
  return { method: "POST", url: "/actions/upload", body };
}

function reportOutcome(upload, status, message) {
  if (status === 201) setUploadState(upload, "stored", upload.mayReplace ? "Replaced" : "Stored");
  else if (status === 409 && !upload.mayReplace) reportConflict(upload);
  else setUploadState(upload, "failed", status === 401 ? EXPIRED_MESSAGE : message);
}

function reportProgress(upload, fraction) {
  upload.row.querySelector("progress").value = fraction;
  upload.isSent = fraction === 1;
  setUploadState(upload, "sending", upload.isSent ? "Storing" : `${Math.floor(100 * fraction)}%`);
}

// XMLHttpRequest reports the progress of a request body, which fetch does not.
function sendBatch(batch) {
  const { method, url, body } = encodeBatch(batch);
  const request = new XMLHttpRequest();
  request.open(method, url);
  request.setRequestHeader(SESSION_HEADER, sessionKey);
  request.upload.onprogress = ({ loaded, total }) => {
    for (const upload of batch) reportProgress(upload, total ? loaded / total : 1);
  };
  request.onload = () => {
    const { status, responseText } = request;
    const outcomes = status === 200 ? JSON.parse(responseText) : batch.map(() => [status, responseText]);
    batch.forEach((upload, index) => reportOutcome(upload, ...outcomes[index]));
  };
  request.onerror = () => {
    for (const upload of batch) {
      upload.mayShareRequest = false; // One unreadable file must not fail the others.
      if (batch.length > 1) setUploadState(upload, "waiting", "Waiting");
      else setUploadState(upload, "failed", "The file cannot be read, or the gateway does not answer.");
    }
  };
  request.onabort = () => {
    for (const upload of batch) setUploadState(upload, "cancelled", "Cancelled");
  };
  request.onloadend = advanceUploads;
  for (const upload of batch) {
    upload.request = request;
    reportProgress(upload, 0);
  }
  request.send(body);
}

function cancelUploads() {
  for (const upload of filterUploads("checking", "waiting")) setUploadState(upload, "cancelled", "Cancelled");
  // The gateway stores a file that it has received completely, so that request is left to finish.
  for (const { request, isSent } of filterUploads("sending")) if (!isSent) request.abort();
  advanceUploads();
}

function isUploading() {
  return filterUploads("checking", "waiting", "sending").length > 0;
}

// Starts the next uploads, and updates the summary.
function advanceUploads() {
  const countRequests = () => new Set(filterUploads("sending").map(({ request }) => request)).size;
  while (filterUploads("waiting").length && countRequests() < MAX_PARALLEL_REQUESTS) {
    sendBatch(selectBatch(filterUploads("waiting")));
  }
  const panel = document.getElementById("uploads");
  const counts = Object.entries(UPLOAD_STATE_LABELS)
    .map(([state, label]) => [filterUploads(state).length, label])
    .filter(([count]) => count);
  panel.hidden = !uploads.length;
  panel.querySelector("h2").textContent = `Uploads: ${counts.map((pair) => pair.join(" ")).join(", ")}`;
  panel.querySelector("[data-upload-action=replace-all]").hidden = filterUploads("conflict").length < 2;
  panel.querySelector("[data-upload-action=cancel]").hidden = !isUploading();
  panel.querySelector("[data-upload-action=close]").hidden = isUploading();
  if (isUploading()) return;
  sortUploadRows();
  tryRefreshPage();
}

// In a long list, conflicts and failures would be out of sight. A replaced file keeps its row's
// position, so that a second click cannot hit the Replace button of another file.
function sortUploadRows() {
  const getRank = ({ state, mayReplace }) => (state === "conflict" || mayReplace ? 0 : state === "failed" ? 1 : 2);
  const rows = uploads.toSorted((a, b) => getRank(a) - getRank(b)).map(({ row }) => row);
  const body = document.querySelector("#uploads tbody");
  if (rows.some((row, index) => row !== body.rows[index])) body.append(...rows);
}

function closeUploads() {
  for (const { row } of uploads) row.remove();
  uploads = [];
  advanceUploads();
}

document.addEventListener("change", ({ target }) => {
  if (!target.dataset.upload) return;
  addUploads(target.dataset.upload, [...target.files]);
  target.value = ""; // Choosing the same file again is then a change.
});

document.addEventListener("click", ({ target }) => {
  const action = target.dataset.uploadAction;
  if (action === "replace-all") replaceFiles(filterUploads("conflict"));
  else if (action === "cancel") cancelUploads();
  else if (action === "close") closeUploads();
});

addEventListener("beforeunload", (event) => {
  if (isUploading()) event.preventDefault();
});
