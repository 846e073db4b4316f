// Labels with their bars.

import { $, fromTemplate, say } from "./common.js";

const percent = (share) => (share < 0.0005 ? "<0.1 %" : `${(100 * share).toFixed(1)} %`);

/** With a `fit` below a half, shares among the labels would mislead, so none is shown. */
export function showScores(list, status, { labels, fit }) {
  const nothingFits = fit < 0.5;
  list.replaceChildren(...(nothingFits ? [] : labels).map(({ label, score }) => {
    const item = fromTemplate("#score"), shown = labels.length === 1 ? (fit ?? score) : score;
    $(".name", item).textContent = label;
    $("progress", item).value = shown;
    $(".score", item).textContent = percent(shown);
    return item;
  }));
  if (fit === undefined) say(status, labels.length ? "" : "Nothing found.");
  else if (nothingFits) say(status, `Nothing fits. The nearest label is “${labels[0].label}”.`);
  else say(status, labels.length === 1 ? "This is how well the label fits." : `The labels share 100 %. The best one's fit is ${percent(fit)}.`);
  return !nothingFits;
}
