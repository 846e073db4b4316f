// The page's one state, and its history. The address holds what is shown, and each entry of the history its place.
//
//   tab                              "classify", or nothing for the search
//   q, exclude, minus, folder        the search
//   like, time | upload              the photo that it goes by: an indexed one, or a key from uploads.js
//   view                             the rank of the hit that is open
//   labels, of, at | subject         the zero-shot tab's labels, and its indexed or uploaded photo

const listeners = [];
const read = () => Object.fromEntries(new URLSearchParams(location.search));
export let state = read();

/** `listener(how)` is called now and on each change. `how` is "push", "replace", or "return" to an earlier entry. */
export function onChange(listener) {
  listeners.push(listener);
  listener("return");
}

function announce(how) {
  state = read();
  for (const listener of listeners) listener(how);
}

/** Changes some of the state; null removes a key. The new entry of the history starts with the given place. */
export function go(changes, { replace = false, place = {} } = {}) {
  const kept = Object.entries({ ...state, ...changes }).filter(([, value]) => (value ?? "") !== "");
  const query = String(new URLSearchParams(kept)), address = query ? `?${query}` : location.pathname;
  const stays = replace || query === String(new URLSearchParams(state));
  history[stays ? "replaceState" : "pushState"](stays ? { ...history.state, ...place } : place, "", address);
  announce(stays ? "replace" : "push");
}

/** Where the user is in this entry, such as how far down. */
export const place = () => history.state ?? {};
export const remember = (changes) => history.replaceState({ ...history.state, ...changes }, "");

history.scrollRestoration = "manual";
addEventListener("popstate", () => announce("return"));
