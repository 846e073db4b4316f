// Names, queries and labels reach the page only through textContent and properties, so they stay text.

export const $ = (selector, root = document) => root.querySelector(selector);
export const fromTemplate = (id) => $(id).content.firstElementChild.cloneNode(true);
export const number = (count) => count.toLocaleString("en");
export const clock = (seconds) => `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;

/** The address of an indexed photo or scene ({id, time}) as a `thumbnail`, `view`, `clip` or `original`. */
export const media = ({ id, time }, form) => `api/photos/${encodeURIComponent(id)}/${form}${time ? `?time=${+time}` : ""}`;

/** Shows an indexed photo ({id, time}) or a dropped one ({file}). */
export function preview(image, photo) {
  if (image.src.startsWith("blob:")) URL.revokeObjectURL(image.src);
  image.hidden = false;
  image.onerror = () => (image.hidden = true); // the server reads formats that browsers do not
  image.src = photo.file ? URL.createObjectURL(photo.file) : media(photo, "thumbnail");
}

export function say(status, text, isError = false) {
  status.textContent = text.replace(/^[a-z]/, (letter) => letter.toUpperCase());
  status.classList.toggle("error", isError);
}

/** Lines if there are several, and otherwise what commas or semicolons part. */
export function listIn(text) {
  const parts = text.trim().split(text.trim().includes("\n") ? "\n" : /[,;，；、]/);
  return [...new Set(parts.map((part) => part.trim()).filter(Boolean))];
}

/** Calls `take` with each file that is chosen, dropped or pasted. */
export function onFile(take) {
  const given = (file) => file && take(file);
  $("#file").onchange = ({ target }) => { given(target.files[0]); target.value = ""; };
  addEventListener("paste", (event) => given(event.clipboardData.files[0]));
  addEventListener("dragover", (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    $("#drop").hidden = false;
  });
  addEventListener("dragleave", (event) => { if (!event.relatedTarget) $("#drop").hidden = true; });
  addEventListener("drop", (event) => {
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    $("#drop").hidden = true;
    given(event.dataTransfer.files[0]);
  });
}

const root = document.documentElement.dataset;
if (localStorage.theme) root.theme = localStorage.theme;
$("#theme").onclick = () => {
  const dark = root.theme ? root.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.theme = root.theme = dark ? "light" : "dark";
};
