// Narrowing the search to a folder.

import { call, latestOnly } from "./api.js";
import { $, fromTemplate, number, say } from "./common.js";
import { go, onChange, state } from "./state.js";

const dialog = $("#folders"), status = $(".status", dialog), list = $("ul", dialog), attempt = latestOnly(status, list);
let named = "";

function entry({ name, path, folder, count }) {
  const item = fromTemplate("#folder-entry");
  $(".name", item).textContent = name;
  $(".score", item).textContent = count === undefined ? "" : number(count);
  Object.assign($("button", item), { title: path, onclick: () => browse({ folder }) });
  return item;
}

function browse(where) {
  attempt(async (signal) => {
    const { way, folders } = await call("folders", where, { signal });
    $("ol", dialog).replaceChildren(...[{ name: "All", path: "All folders" }, ...way].map(entry));
    list.replaceChildren(...folders.map(entry));
    say(status, folders.length ? "" : "It has no folders of its own.");
    $("#folders-choose").onclick = () => {
      dialog.close();
      go({ within: null, folder: where.folder || where.within ? way.at(-1).folder : null });
    };
    ($("button", list) ?? $("#folders-choose")).focus();
  });
}

async function render() {
  dialog.close();
  const { folder, within } = state, key = folder ?? within ?? "";
  $("#folder").hidden = !key;
  if (!key || key === named) return;
  const last = (await call("folders", { folder, within }).catch(() => null))?.way.at(-1);
  if (key !== (state.folder ?? state.within)) return;
  named = last ? key : "";
  Object.assign($("#folder span"), { textContent: `in ${last?.name ?? "a folder"}`, title: last?.path ?? "" });
}

$("#pick-folder").onclick = () => { dialog.showModal(); browse({ folder: state.folder, within: state.within }); };
$("#folders-close").onclick = () => dialog.close();
$("#folder button").onclick = () => { go({ folder: null, within: null }); $("#pick-folder").focus(); };
export const start = () => onChange(render);
