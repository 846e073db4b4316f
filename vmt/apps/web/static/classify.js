import { call, latestOnly } from "./api.js";
import { $, listIn, preview, say } from "./common.js";
import { showScores } from "./scores.js";
import { go, onChange, place, state } from "./state.js";
import { keep, recall } from "./uploads.js";

const LONGEST_LABELS = 48_000; // in the address
const status = $("#classify-status"), scores = $("#scores"), attempt = latestOnly(status, scores);
let shownKey = null, shownPhoto = null;

function ask(changes) {
  const labels = $("#labels").value.trim();
  if (encodeURIComponent(labels.toWellFormed()).length > LONGEST_LABELS) return say(status, "That is too much text. Please shorten it.", true);
  shownKey = null;
  go({ labels, ...changes }, { place: place() });
}

export const classifyFile = async (file) => ask({ of: null, at: null, subject: await keep(file) });

function render() {
  const { labels = "", of, at, subject } = state, photoKey = JSON.stringify([of, at, subject]), key = photoKey + labels;
  if (!state.tab || key === shownKey) return;
  $("#labels").value = labels;
  attempt(async (signal) => {
    const file = subject && (await recall(subject)), label = listIn(labels);
    if (photoKey !== shownPhoto || !label.length) { // scores must never stand beside another photo
      scores.replaceChildren();
      $("#attention").hidden = $("#subject img").hidden = true;
      if (file || of) preview($("#subject img"), { file, id: of, time: at });
      shownPhoto = photoKey;
    }
    if (!(file || of)) return say(status, "Choose a photo. Any words can be labels: the model needs no training for them.");
    if (!label.length) return $("#labels").focus(), say(status, "Now type some labels.");
    say(status, "Classifying…");
    const answer = await call("zero-shot", { label, like: of, time: at }, { method: "POST", body: file, signal });
    Object.assign($("#subject img"), { src: answer.picture, hidden: false });
    $("#attention").hidden = !(showScores(scores, status, answer) && answer.attention);
    if (answer.attention) $("#attention img").src = answer.attention;
    shownKey = key;
    (scores.firstElementChild ?? status).scrollIntoView({ block: "nearest" });
  });
}

$("#classify-form").onsubmit = (event) => { event.preventDefault(); ask(); };
$("#labels").onkeydown = (event) => { if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) ask(); };
export const start = () => onChange(render);
