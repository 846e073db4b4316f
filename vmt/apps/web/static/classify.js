import { $, caller, fromTemplate, preview, say } from "./common.js";

const status = $("#classify-status"), scores = $("#scores"), call = caller(status, scores);
const EXPLAINED = {
  softmax: "The labels share 100 % between them.",
  sigmoid: "Each label is scored on its own, so even the right one may score low: compare them.",
};
let subject = null;

export function classifyPhoto(photo) {
  subject = photo;
  preview($("#subject img"), photo);
  $("#subject span").textContent = photo.name;
  classify();
}

async function classify() {
  const text = $("#labels").value.trim();
  const labels = new Set(text.split(text.includes("\n") ? "\n" : ",").map((label) => label.trim()).filter(Boolean));
  $("#attention").hidden = true;
  if (!subject || !labels.size) {
    scores.replaceChildren();
    $(subject ? "#labels" : "#subject").focus();
    return say(status, subject ? "Now type some labels." : "Choose a photo first.");
  }
  say(status, "Classifying…");
  const parameters = [...labels].map((label) => ["label", label]).concat(subject.file ? [] : [["like", subject.id]]);
  const answer = await call("zero-shot", parameters, { method: "POST", body: subject.file });
  if (!answer) return;
  scores.replaceChildren(...answer.labels.map(({ label, score }) => row(label, score, answer)));
  Object.assign($("#subject img"), { src: answer.picture, hidden: false });
  $("#attention img").src = answer.attention;
  $("#attention").hidden = false;
  say(status, EXPLAINED[answer.scoring]);
}

function row(label, score, answer) {
  const item = fromTemplate("#score"), percent = 100 * score;
  $(".name", item).textContent = item.title = label;
  $("progress", item).value = score / (answer.scoring === "sigmoid" ? answer.labels[0].score || 1 : 1);
  $(".score", item).textContent = percent < 0.005 ? "<0.01 %" : `${percent.toFixed(percent < 1 ? 2 : 1)} %`;
  return item;
}

$("#classify-form").onsubmit = (event) => { event.preventDefault(); classify(); };
$("#labels").onkeydown = (event) => { if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) classify(); };
