import { classifyPhoto } from "./classify.js";
import { $ } from "./common.js";
import { searchLike, viewedPhoto } from "./search.js";

function showTab(shown) {
  for (const name of ["search", "classify"]) {
    $(`#${name}`).hidden = name !== shown;
    $(`#${name}-tab`).ariaSelected = String(name === shown);
  }
}

function take(file) {
  if (file) ($("#search").hidden ? classifyPhoto : searchLike)({ file, name: file.name });
}

$("#search-tab").onclick = () => showTab("search");
$("#classify-tab").onclick = () => showTab("classify");
$("#viewer-classify").onclick = () => { $("#viewer").close(); showTab("classify"); classifyPhoto(viewedPhoto()); };

$("#choose").onclick = $("#subject").onclick = () => $("#file").click();
$("#file").onchange = ({ target }) => { take(target.files[0]); target.value = ""; };
addEventListener("paste", (event) => take(event.clipboardData.files[0]));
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
  take(event.dataTransfer.files[0]);
});

const root = document.documentElement.dataset;
if (localStorage.theme) root.theme = localStorage.theme;
$("#theme").onclick = () => {
  const dark = root.theme ? root.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.theme = root.theme = dark ? "light" : "dark";
};

const { count, model } = await (await fetch("api/info")).json();
$("#about").textContent = `${count.toLocaleString("en")} photo${count === 1 ? "" : "s"} · ${model}`;
