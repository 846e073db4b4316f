// Names, queries and labels reach the page only through textContent and properties, so they stay text.

export const $ = (selector, root = document) => root.querySelector(selector);
export const fromTemplate = (id) => $(id).content.firstElementChild.cloneNode(true);
export const thumbnail = (id) => `api/photos/${id}/thumbnail`;

/** A photo that a query is about: an indexed one ({id, name}) or a dropped file ({file, name}). */
export function preview(image, photo) {
  if (image.src.startsWith("blob:")) URL.revokeObjectURL(image.src);
  image.hidden = false;
  image.onerror = () => (image.hidden = true); // the server reads formats that browsers do not
  image.src = photo.file ? URL.createObjectURL(photo.file) : thumbnail(photo.id);
}

export function say(status, text, isError = false) {
  status.textContent = text;
  status.classList.toggle("error", isError);
}

/** Makes a function that calls the API. It gives null if the call fails, or if a later one replaces it. */
export function caller(status, busy) {
  let pending;
  return async (path, parameters, options = {}) => {
    pending?.abort();
    const { signal } = (pending = new AbortController());
    busy.ariaBusy = "true";
    try {
      const response = await fetch(`api/${path}?${new URLSearchParams(parameters)}`, { ...options, signal });
      const answer = await response.json().catch(() => ({}));
      if (signal.aborted) return null;
      if (response.ok) return answer;
      say(status, answer.error ?? `The server answered ${response.status}.`, true);
    } catch {
      if (signal.aborted) return null;
      say(status, "The server does not answer. Is vmt serve still running?", true);
    } finally {
      if (!signal.aborted) busy.ariaBusy = "false";
    }
    busy.replaceChildren();
    return null;
  };
}
