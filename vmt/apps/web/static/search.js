import { $, caller, fromTemplate, preview, say, thumbnail } from "./common.js";

const PAGE = 60, MOST = 1000;
const grid = $("#grid"), status = $("#search-status"), viewer = $("#viewer");
const call = caller(status, grid);
let hits = [], example = null, within = "", viewed = 0;

export const viewedPhoto = () => hits[viewed];

export function searchLike(photo) {
  example = photo;
  $("#query").value = "";
  viewer.close();
  search();
}

async function search({ top = PAGE, remember = true } = {}) {
  const query = { q: $("#query").value.trim(), minus: $("#minus").value.trim(), like: example?.id, within };
  const given = Object.entries(query).filter(([, value]) => value);
  const address = `?${new URLSearchParams(given)}`.replace(/\?$/, "");
  if (remember && address !== location.search) history.pushState(null, "", address || "./");
  showChips();

  const asking = query.q || query.minus || example;
  const upload = example?.file ? { method: "POST", body: example.file } : {};
  say(status, "Searching…");
  $("#more").hidden = true;
  const answer = await call(asking ? "search" : "photos", [...given, ["top", top]], upload);
  if (!answer) return;
  hits = answer.hits;
  grid.replaceChildren(...hits.map(card));
  if (top === PAGE) scrollTo(0, 0);
  $("#more").hidden = hits.length < top || top >= MOST;
  if (!hits.length) say(status, "There are no photos here yet. Add some with vmt index.");
  else if (!asking) say(status, "Newest photos. Describe one, or drop a photo anywhere to find its like.");
  else say(status, hits.length === 1 ? "The only photo" : `The ${hits.length} best matches`);
}

function showChips() {
  $("#example").hidden = !example;
  $("#folder").hidden = !within;
  $("#folder span").textContent = `in ${within.split(/[\\/]/).pop()}`;
  if (!example) return;
  $("#example span").textContent = `like ${example.name ?? "this photo"}`;
  preview($("#example img"), example);
}

function card(hit, index) {
  const item = fromTemplate("#card"), image = $("img", item);
  image.src = thumbnail(hit.id);
  image.alt = hit.name;
  item.title = hit.path;
  $(".name", item).textContent = hit.name;
  $(".score", item).textContent = hit.score?.toFixed(3) ?? "";
  $(".photo", item).onclick = () => view(index);
  $(".like", item).onclick = () => searchLike(hit);
  return item;
}

function view(index) {
  if (!hits[index]) return;
  viewed = index;
  const { id, name, path } = hits[index], image = $("img", viewer), full = new Image();
  Object.assign(image, { src: thumbnail(id), alt: name }); // at once, until the large one has come
  full.onload = () => hits[viewed]?.id === id && (image.src = full.src);
  full.onerror = () => hits[viewed]?.id === id && ($("#viewer-path").textContent = `${path} cannot be read now`);
  full.src = `api/photos/${id}/view`;
  $("#viewer-path").textContent = path;
  $("#previous").disabled = index === 0;
  $("#next").disabled = index === hits.length - 1;
  if (!viewer.open) viewer.showModal();
}

const focusPhoto = (index) => grid.children[index]?.firstElementChild.focus();

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || $("#search").hidden) return;
  if (event.target.matches("input")) {
    if (event.key !== "ArrowDown") return;
    focusPhoto(0);
    return event.preventDefault();
  }
  const at = viewer.open ? viewed : [...grid.children].indexOf(event.target.closest("li"));
  const columns = viewer.open ? 1 : getComputedStyle(grid).gridTemplateColumns.split(" ").length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
  if (event.key === "/" && !viewer.open) $("#query").select();
  else if (at < 0) return;
  else if (event.key.toLowerCase() === "m") searchLike(hits[at]);
  else if (step && viewer.open) view(at + step);
  else if (step && at + step < 0) $("#query").focus();
  else if (step) focusPhoto(at + step);
  else return;
  event.preventDefault();
}

function fromAddress() {
  const given = new URLSearchParams(location.search);
  $("#query").value = given.get("q") ?? "";
  $("#minus").value = given.get("minus") ?? "";
  example = /^\d+$/.test(given.get("like")) ? { id: given.get("like") } : null;
  within = given.get("within") ?? "";
  viewer.close();
  search({ remember: false });
}

$("#search-form").onsubmit = (event) => { event.preventDefault(); search(); };
$("#more").onclick = () => search({ top: Math.min(hits.length + PAGE, MOST) });
$("#example button").onclick = () => { example = null; search(); };
$("#folder button").onclick = () => { within = ""; search(); };
$("#previous").onclick = () => view(viewed - 1);
$("#next").onclick = () => view(viewed + 1);
$("#viewer-like").onclick = () => searchLike(hits[viewed]);
$("#viewer-folder").onclick = () => {
  within = hits[viewed].path.slice(0, -hits[viewed].name.length - 1);
  viewer.close();
  search();
};
$("#viewer-close").onclick = () => viewer.close();
viewer.onclose = () => document.activeElement.matches("input, textarea") || focusPhoto(viewed);
addEventListener("keydown", onKey);
addEventListener("popstate", fromAddress);
fromAddress();
