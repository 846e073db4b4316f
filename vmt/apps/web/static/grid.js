// The hits. Only the rows near the screen have cards, and pages of hits are fetched as they come into view.

import { $, clock, fromTemplate, media } from "./common.js";

export const PAGE = 60;
const SPARE_SCREENS = 1, SETTLED_MS = 60;
const grid = $("#grid"), cards = new Map();
let source = null, waiting;

/** A list of hits that `fetchPage(offset)` loads. `total` may shrink, as exclusions are counted late. */
export class Hits {
  pages = new Map();
  hits = [];

  constructor(fetchPage, first) {
    this.fetchPage = fetchPage;
    this.pages.set(0, this.#take(0, first));
  }

  #take(offset, { hits, total }) {
    hits.forEach((hit, at) => (this.hits[offset + at] = hit));
    this.total = Math.min(this.total ?? total, hits.length < PAGE ? offset + hits.length : total);
  }

  async at(rank) {
    const offset = rank - (rank % PAGE);
    if (rank >= 0 && rank < this.total && !this.pages.has(offset)) {
      const loading = this.fetchPage(offset).then((page) => this.#take(offset, page));
      this.pages.set(offset, loading);
      loading.catch(() => this.pages.delete(offset));
    }
    await this.pages.get(offset);
    return this.hits[rank];
  }
}

export const shown = () => source;

export function show(hits) {
  source = hits;
  cards.clear();
  grid.replaceChildren();
  draw();
}

export function layout() {
  const style = getComputedStyle(grid), columns = style.gridTemplateColumns.split(" ");
  const height = Math.round(parseFloat(columns[0]) * 0.75) + 28;
  return { columns: columns.length, height, pitch: height + parseFloat(style.rowGap), top: grid.getBoundingClientRect().top + scrollY };
}

/** How far down the page is, in hits, so that it means the same at another width. */
export function depth() {
  const { columns, pitch, top } = layout();
  return scrollY ? ((scrollY - top) / pitch) * columns : null;
}

export function scrollToDepth(hits) {
  draw();
  const { columns, pitch, top } = layout();
  scrollTo(0, hits == null ? 0 : Math.round(top + (hits / columns) * pitch));
  draw();
}

export const rankOf = (element) => +(element.closest?.("#grid li")?.dataset.rank ?? -1);

export function focusHit(rank, { preventScroll = false } = {}) {
  if (!(rank >= 0 && rank < source?.total)) return;
  if (!cards.has(rank) && !preventScroll) scrollToDepth(rank - layout().columns);
  cards.get(rank)?.firstElementChild.focus({ preventScroll });
}

function draw() {
  if (!source || !grid.offsetParent) return;
  const { columns, height, pitch, top } = layout(), rows = Math.ceil(source.total / columns);
  const row = (screens) => Math.min(Math.max(Math.floor((scrollY - top + screens * innerHeight) / pitch), 0), rows);
  const end = Math.min((row(1 + SPARE_SCREENS) + 1) * columns, source.total), start = row(-SPARE_SCREENS) * columns;
  Object.assign(grid.style, { gridAutoRows: `${height}px`, height: `${rows * pitch}px`, paddingTop: `${row(-SPARE_SCREENS) * pitch}px` });
  for (const [rank, card] of cards) {
    if (rank >= start && rank < end) continue;
    $("img", card).removeAttribute("src"); // which stops its download
    card.remove();
    cards.delete(rank);
  }
  for (let rank = end - 1; rank >= start; rank--) {
    if (cards.has(rank)) continue;
    cards.set(rank, fromTemplate("#card"));
    cards.get(rank).dataset.rank = rank;
    grid.insertBefore(cards.get(rank), cards.get(rank + 1) ?? null);
  }
  fill();
  clearTimeout(waiting);
  waiting = setTimeout(load, SETTLED_MS); // or a dragged scroll bar would ask for every page on its way
}

function fill() {
  for (const [rank, card] of cards) {
    const hit = source.hits[rank];
    if (!hit || card.title) continue;
    Object.assign($("img", card), { src: media(hit, "thumbnail"), alt: hit.name, onerror: () => card.classList.add("lost") });
    card.title = hit.path;
    $(".name", card).textContent = hit.name;
    $(".score", card).textContent = hit.score?.toFixed(3) ?? "";
    Object.assign($(".time", card), { hidden: hit.time === undefined, textContent: `▶ ${clock(hit.time ?? 0)}` });
  }
}

async function load() {
  const hits = source, missing = [...cards.keys()].filter((rank) => !hits.hits[rank]);
  if (!missing.length) return;
  try {
    await Promise.all(missing.map((rank) => hits.at(rank)));
    grid.dispatchEvent(new Event("loaded"));
  } catch (error) {
    if (hits === source) grid.dispatchEvent(new CustomEvent("failed", { detail: error.message }));
    return;
  }
  if (hits === source) draw();
}

addEventListener("scroll", draw, { passive: true });
addEventListener("resize", draw);
