// The dialogs for a new directory, a rename and a deletion. See file_dialogs.html.

function openDialog({ action, path, recursive, trash }) {
  const dialog = document.getElementById(`${action}-dialog`);
  const form = dialog.querySelector("form");
  const fields = form.elements;
  form.reset();
  form.querySelector(".error").hidden = true;
  form.querySelector(".path").textContent = fields.path.value = path;
  if (action === "rename") fields.name.value = path.split("/").at(-1);
  if (action === "delete") {
    fields.recursive.value = recursive === undefined ? "" : "true";
    form.querySelector(".if-recursive").hidden = recursive === undefined;
    fields.skip_trash.checked = fields.skip_trash.parentElement.hidden = trash === undefined;
  }
  dialog.showModal();
  fields.name?.select();
}

async function submitDialog(form) {
  const button = form.querySelector("[type=submit]");
  const errorText = form.querySelector(".error");
  button.disabled = true;
  try {
    showNotice(await sendRequest("POST", form.action, new URLSearchParams(new FormData(form))));
    form.closest("dialog").close();
  } catch (error) {
    errorText.textContent = error.message;
    errorText.hidden = false;
    if (!form.closest("dialog").open) showNotice(error.message);
  }
  button.disabled = false;
  await tryRefreshPage();
}

document.addEventListener("click", ({ target }) => {
  if (target.matches("dialog [data-action=close]")) target.closest("dialog").close();
  else if (target.matches("[data-action][data-path]")) openDialog(target.dataset);
});

document.addEventListener("submit", (event) => {
  if (!event.target.closest("dialog")) return;
  event.preventDefault();
  submitDialog(event.target);
});
