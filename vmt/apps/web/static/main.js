import { call } from "./api.js";
import * as classify from "./classify.js";
import { $, number, onFile } from "./common.js";
import * as folders from "./folders.js";
import * as search from "./search.js";
import { go, onChange, state } from "./state.js";
import * as viewer from "./viewer.js";

onChange(() => {
  for (const [name, shown] of [["search", !state.tab], ["classify", Boolean(state.tab)]]) {
    $(`#${name}`).hidden = !shown;
    $(`#${name}-tab`).ariaSelected = String(shown);
  }
  document.title = state.q && !state.tab ? `${state.q} – vmt` : "vmt photo search";
});
$("#search-tab").onclick = () => go({ tab: null }, { place: search.here() });
$("#classify-tab").onclick = () => go({ tab: "classify" }, { place: search.here() });
$("#choose").onclick = $("#subject").onclick = () => $("#file").click();
onFile((file) => (state.tab ? classify.classifyFile : search.searchByFile)(file));

for (const part of [search, folders, classify]) part.start();
const info = await call("info").catch(() => ({}));
viewer.start(info);
if (info.model) $("#about").textContent = `${number(info.count)} file${info.count === 1 ? "" : "s"} · ${info.model}`;
