// Calls to the server. A failure is an Error whose message can be shown as it is.

import { $, say } from "./common.js";

const LONGEST_ADDRESS = 60_000;
let loggingIn = null;

/** `parameters` is an object whose values may be lists. Empty ones are left out. */
export async function call(path, parameters = {}, options = {}) {
  const pairs = Object.entries(parameters).flatMap(([name, value]) => [value].flat().map((each) => [name, each]));
  const address = `api/${path}?${new URLSearchParams(pairs.filter(([, value]) => (value ?? "") !== ""))}`;
  if (address.length > LONGEST_ADDRESS) throw new Error("That is too much text. Please shorten it.");
  const response = await fetch(address, options).catch(() => null);
  if (!response) throw new Error("The server does not answer. Is vmt serve still running?");
  if (response.status === 401) {
    await (loggingIn ??= logIn().finally(() => (loggingIn = null)));
    return call(path, parameters, options);
  }
  const answer = await response.json().catch(() => ({ error: `The server answered ${response.status}.` }));
  // A warning means that the model read only a part of what was typed, which would make its answer mislead.
  if (answer.error ?? answer.warning) throw new Error(answer.error ?? `${answer.warning}. Please shorten it.`);
  return answer;
}

/** Makes a function that runs `work(signal)`, and stops the one before. On a failure, what is shown stays, dimmed. */
export function latestOnly(status, busy) {
  let pending;
  return async (work) => {
    pending?.abort();
    const { signal } = (pending = new AbortController());
    busy.ariaBusy = "true";
    busy.classList.remove("stale");
    try {
      await work(signal);
    } catch (error) {
      if (signal.aborted) return;
      say(status, error.message, true);
      busy.classList.add("stale");
    } finally {
      if (!signal.aborted) busy.ariaBusy = "false";
    }
  };
}

function logIn() {
  const dialog = $("#login");
  dialog.onclose = () => dialog.showModal(); // nothing works without the token
  dialog.showModal();
  return new Promise((resolve) => {
    $("form", dialog).onsubmit = async (event) => {
      event.preventDefault();
      const headers = { authorization: `Bearer ${$("input", dialog).value.trim()}` };
      const response = await fetch("api/login", { method: "POST", headers }).catch(() => null);
      if (!response?.ok) return say($(".status", dialog), "That is not the server's token.", true);
      dialog.onclose = null;
      dialog.close();
      resolve();
    };
  });
}
