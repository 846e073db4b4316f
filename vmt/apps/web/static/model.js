// The page of a served model: give it a photo or a text, and see the answer.

import { call, latestOnly } from "./api.js";
import { $, listIn, number, onFile, preview, say } from "./common.js";
import { showScores } from "./scores.js";

const status = $("#status"), scores = $("#scores"), attempt = latestOnly(status, $("#answer"));
const { model, can, inputs } = await call("info");
const seesPhotos = inputs.includes("image");
const first = ["classify", "zero-shot", "detect", "caption", "generate", "embed"].find((route) => can.includes(route));
let photo = null;

function request() {
  const label = listIn($("#labels").value), question = $("#question").value.trim();
  if (first === "zero-shot") return [first, { label, top: Math.max(label.length, 1) }];
  return question ? ["ask", { question }] : [first, {}];
}

function drawBoxes(objects) {
  const { naturalWidth: width, naturalHeight: height } = $("#subject img"), canvas = $("#boxes");
  const scale = Math.min(1, 1000 / Math.max(width, height)), pen = canvas.getContext("2d");
  Object.assign(canvas, { width: width * scale, height: height * scale, hidden: !width });
  if (!width) return;
  pen.drawImage($("#subject img"), 0, 0, canvas.width, canvas.height);
  const size = Math.max(canvas.width / 36, 11);
  Object.assign(pen, { font: `${size}px system-ui`, textBaseline: "top", lineWidth: size / 6, strokeStyle: "#ffd43b" });
  for (const { label, box } of objects) {
    const [left, top, right, bottom] = box.map((edge) => edge * scale);
    pen.strokeRect(left, top, right - left, bottom - top);
    pen.fillStyle = pen.strokeStyle;
    pen.fillRect(left, top, pen.measureText(label).width + 6, size + 4);
    pen.fillStyle = "#000";
    pen.fillText(label, left + 3, top + 2);
  }
}

function clear() {
  scores.replaceChildren();
  $("#boxes").hidden = true;
  $("#written").textContent = "";
}

function ask() {
  const body = seesPhotos ? photo : $("#text").value, [route, parameters] = request();
  const typed = new URLSearchParams(Object.entries(parameters).flatMap(([name, it]) => [it].flat().map((each) => [name, each])));
  const address = `${new URL(`api/${route}`, location)}${typed.size ? `?${typed}` : ""}`;
  $("#command").textContent = `curl --data-binary @${seesPhotos ? "photo.jpg" : "text.txt"} '${address}'`;
  if (!body) return say(status, seesPhotos ? "Choose a photo." : "Type a text.");
  if (parameters.label?.length === 0) return $("#labels").focus(), say(status, "Now type some labels.");
  say(status, "Working…");
  attempt(async (signal) => {
    const answer = await call(route, parameters, { method: "POST", body, signal });
    clear();
    showScores(scores, status, { fit: answer.fit, labels: answer.labels ?? answer.objects ?? [] });
    if (answer.objects) await $("#subject img").decode().then(() => drawBoxes(answer.objects), () => {});
    status.scrollIntoView({ block: "nearest" });
    if (answer.labels ?? answer.objects) return;
    say(status, answer.embedding ? `A vector of ${number(answer.embedding.length)} numbers, which starts:` : "");
    $("#written").textContent = answer.text ?? answer.embedding.slice(0, 8).map((each) => each.toFixed(4)).join(", ");
  });
}

$("#about").textContent = model;
document.title = `${model} – vmt`;
for (const [id, shown] of [["subject", seesPhotos], ["text", !seesPhotos], ["labels", first === "zero-shot"], ["question", can.includes("ask")]]) {
  $(`#${id}`).hidden = !shown;
}
$("#subject").onclick = () => $("#file").click();
$("#model-form").onsubmit = (event) => { event.preventDefault(); ask(); };
if (seesPhotos) onFile((file) => { photo = file; clear(); preview($("#subject img"), { file }); ask(); });
ask();
