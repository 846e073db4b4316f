import { call, latestOnly } from "./api.js";
import { $, listIn, number, preview, say } from "./common.js";
import * as grid from "./grid.js";
import { go, onChange, place, remember, state } from "./state.js";
import { keep, recall } from "./uploads.js";

const KEYS = ["q", "exclude", "minus", "within", "folder", "like", "time", "upload"], REMEMBERED = 10;
const NO_PHOTO = { like: null, time: null, upload: null };
const status = $("#search-status"), attempt = latestOnly(status, $("#grid"));
const recent = new Map(), HINT = $("#query").placeholder;
let shownKey = null;

/** Resolves once the grid has the hits of the present state, or has failed to get them. */
export let ready;

const searchKey = () => JSON.stringify(KEYS.map((key) => state[key]));
export const searchLike = ({ id, time }) =>
  go({ ...NO_PHOTO, q: null, view: null, like: id, time }, { place: { focus: 0 } });
export const searchByFile = async (file) => go({ ...NO_PHOTO, q: null, view: null, upload: await keep(file) });

async function fetchHits(signal) {
  const { q, exclude, minus, within, folder, like, time, upload } = state;
  const body = upload ? { method: "POST", body: await recall(upload) } : {};
  const ranked = Boolean(q || minus || like || upload);
  const parameters = { q, minus, within, folder, like, time, exclude: listIn(exclude ?? "").join(), top: grid.PAGE };
  const page = (offset, more) => call(ranked ? "search" : "photos", { ...parameters, offset }, { ...body, ...more });
  return Object.assign(new grid.Hits(page, await page(0, { signal })), { ranked, excluding: Boolean(exclude) });
}

function describe({ total, ranked, excluding, hits }) {
  if (!total) return say(status, excluding ? "No photo is left without that." : "There are no photos here yet. Add some with vmt index.");
  const count = `${excluding && !hits[total - 1] ? "Up to " : ""}${number(total)}`;
  say(status, ranked ? `${count} hit${total === 1 ? "" : "s"}, best first` : `${count} in all, newest first. Describe a photo, or drop one anywhere.`);
}

function showInputs() {
  $("#query").value = state.q ?? "";
  $("#exclude").value = state.exclude ?? "";
  $("#example").hidden = !(state.like || state.upload);
  $("#query").placeholder = $("#example").hidden ? HINT : "Searching by a photo. Type to start a new search";
  if (state.like) preview($("#example img"), { id: state.like, time: state.time });
  if (state.upload) recall(state.upload).then((file) => preview($("#example img"), { file }), () => {});
}

function render(how) {
  if (state.tab) return;
  const key = searchKey(), { depth, focus } = place(), same = key === shownKey;
  if (!same || how === "return") showInputs();
  ready = attempt(async (signal) => {
    if (!same) {
      say(status, "Searching…");
      const hits = (how === "return" && recent.get(key)) || (await fetchHits(signal));
      if (signal.aborted) return;
      recent.set(key, hits);
      if (recent.size > REMEMBERED) recent.delete(recent.keys().next().value);
      shownKey = key;
      grid.show(hits);
    }
    describe(grid.shown());
    if (!same || how !== "replace") grid.scrollToDepth(depth);
    if (!state.view && focus !== undefined) grid.focusHit(focus, { preventScroll: true });
  });
}

/** The present place, for an entry of the history that shows the same grid. */
export const here = () => (state.tab ? { depth: place().depth } : { depth: grid.depth() });

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || state.tab || $("dialog[open]")) return;
  const at = grid.rankOf(event.target), { columns } = grid.layout();
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
  if (event.target.matches("input")) {
    if (event.key !== "ArrowDown") return;
    grid.focusHit(0);
  } else if (event.key === "/") $("#query").select();
  else if (at >= 0 && ["Home", "End"].includes(event.key)) grid.focusHit(event.key === "End" ? grid.shown().total - 1 : 0);
  else if (step && at < 0) grid.focusHit(Math.max(Math.ceil((grid.depth() ?? 0) / columns), 0) * columns);
  else if (step && at + step < 0) $("#query").focus();
  else if (step) grid.focusHit(at + step);
  else if (event.key.toLowerCase() === "m" && grid.shown()?.hits[at]) searchLike(grid.shown().hits[at]);
  else return;
  event.preventDefault();
}

$("#search-form").onsubmit = (event) => {
  event.preventDefault();
  const q = $("#query").value.trim();
  shownKey = null; // asking again fetches again
  go({ ...(q && NO_PHOTO), q, exclude: $("#exclude").value.trim() }, { place: { depth: null, focus: undefined } });
};
$("#example button").onclick = () => { go(NO_PHOTO); $("#query").focus(); };
$("#grid").onclick = ({ target }) => {
  const rank = grid.rankOf(target), hit = grid.shown().hits[rank];
  if (!hit || !target.closest("button")) return;
  remember({ ...here(), focus: rank });
  if (target.closest(".like")) searchLike(hit);
  else go({ view: rank }, { place: { ...here(), opened: true } });
};
$("#grid").addEventListener("loaded", () => shownKey === searchKey() && describe(grid.shown()));
$("#grid").addEventListener("failed", ({ detail }) => say(status, detail, true));

let resting;
addEventListener("scroll", () => {
  clearTimeout(resting); // browsers limit how often the history may be written
  resting = setTimeout(() => !state.tab && shownKey === searchKey() && remember(here()), 150);
});
for (const name of ["pointerdown", "keydown"]) {
  addEventListener(name, (event) => {
    const typing = event.key?.length === 1 && event.target.matches("input, textarea");
    if (state.tab || state.view || typing || event.repeat || shownKey !== searchKey()) return;
    const focus = grid.rankOf(event.target);
    remember({ ...here(), focus: focus < 0 ? undefined : focus });
  }, true);
}
addEventListener("keydown", onKey);
export const start = () => onChange(render);
