// One hit, large. It is an entry of the history, so Back closes it.

import { call } from "./api.js";
import { $, media, number, say } from "./common.js";
import * as grid from "./grid.js";
import { ready, searchLike } from "./search.js";
import { go, onChange, place, state } from "./state.js";

const viewer = $("#viewer"), image = $("img", viewer), video = $("video", viewer), note = $("#viewer-note");
let hit = null, originals = false, returnTo = null;

async function render() {
  const wanted = state.tab ? undefined : state.view;
  if (wanted === undefined) return hide();
  await ready;
  const found = await grid.shown()?.at(+wanted).catch((error) => error);
  if (state.view !== wanted) return;
  if (found instanceof Error) return say(note, found.message, true);
  if (!found) return hit ? step(-1) : go({ view: null }, { replace: true });
  $("#viewer-place").textContent = `${number(+wanted + 1)} of ${number(grid.shown().total)}`;
  $("#previous").disabled = +wanted === 0;
  $("#next").disabled = +wanted === grid.shown().total - 1;
  if (found !== hit) show((hit = found));
  if (!viewer.open) viewer.showModal();
  if (!viewer.contains(document.activeElement) || document.activeElement.disabled) $("#viewer-close").focus();
}

function show(shown) {
  const isVideo = shown.time !== undefined, lost = () => hit === shown && say(note, "This file cannot be read now.", true);
  say(note, "");
  stopVideo();
  $("#viewer-path").textContent = shown.path;
  Object.assign($("#viewer-save"), { hidden: !originals && isVideo, textContent: originals ? "Save" : "Save a copy" });
  $("#viewer-save").href = media(shown, originals ? "original" : "view");
  $("#viewer-save").download = originals ? shown.name : shown.name.replace(/(\.\w+)?$/, ".jpg");
  [image.hidden, video.hidden] = [isVideo, !isVideo];
  if (isVideo) return play(shown, lost);
  Object.assign(image, { src: media(shown, "thumbnail"), alt: shown.name }); // at once, until the large one has come
  const full = Object.assign(new Image(), { onerror: lost, src: media(shown, "view") });
  full.onload = () => hit === shown && (image.src = full.src);
}

async function play(shown, lost) {
  const asClip = () => {
    say(note, "A short clip without sound.");
    Object.assign(video, { onerror: lost, onloadedmetadata: null, src: media(shown, "clip") });
  };
  video.poster = media(shown, "thumbnail");
  if (!originals) return asClip();
  const { start } = await call(`photos/${shown.id}/timeline`).catch(() => ({ start: 0 }));
  if (hit !== shown) return;
  video.onerror = asClip; // browsers play only some formats, or only their sound
  video.onloadedmetadata = () => video.videoWidth || asClip();
  video.src = `${media({ id: shown.id }, "original")}#t=${start + shown.time}`;
}

function stopVideo() {
  video.onerror = null;
  video.removeAttribute("src");
  video.load();
}

async function hide() {
  hit = null;
  stopVideo();
  viewer.close();
  const rank = returnTo;
  returnTo = null;
  await ready;
  if (!state.tab) grid.focusHit(rank ?? place().focus, { preventScroll: rank === null });
}

function close() {
  returnTo = +state.view;
  if (place().opened) history.back();
  else go({ view: null }, { replace: true });
}

function step(by) {
  const rank = +state.view + by;
  if (rank >= 0 && rank < grid.shown().total) go({ view: rank }, { replace: true });
}

async function copyPath() {
  getSelection().selectAllChildren($("#viewer-path"));
  // Over plain HTTP beyond this machine, browsers have only the older way.
  const copied = await (navigator.clipboard?.writeText(hit.path).then(() => true, () => false) ?? document.execCommand("copy"));
  say(note, copied ? "The path is copied." : "The path is selected; copy it with your keyboard.");
}

$("#previous").onclick = () => step(-1);
$("#next").onclick = () => step(1);
$("#viewer-close").onclick = close;
$("#viewer-copy").onclick = copyPath;
$("#viewer-like").onclick = () => searchLike(hit);
$("#viewer-folder").onclick = () => go({ view: null, within: null, folder: hit.folder }, { place: { focus: 0 } });
$("#viewer-classify").onclick = () =>
  go({ view: null, tab: "classify", subject: null, of: hit.id, at: hit.time }, { place: { depth: place().depth } });
viewer.oncancel = (event) => { event.preventDefault(); close(); };
viewer.onclose = () => hit && !viewer.open && close(); // a second Escape cannot be cancelled
viewer.onkeydown = (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target === video) return;
  const by = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 }[event.key];
  if (by) step(by);
  else if (event.key.toLowerCase() === "m") searchLike(hit);
  else return;
  event.preventDefault();
  event.stopPropagation();
};

export function start(info) {
  originals = info.originals;
  onChange(render);
}
