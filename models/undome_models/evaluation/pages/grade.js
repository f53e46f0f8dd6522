// The grading page. An answer counts only once the server has written it to disk.

import { fetchJson, sendRequest } from "/static/api.js";
import { createElementWith, setMessage } from "/static/dom.js";
import { Viewer } from "./viewer.js";

const LONG_TIMEOUT = { timeoutMs: 3_600_000 }; // a published network takes minutes on a CPU
const ARROW_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const getElement = (id) => document.getElementById(id);
const viewer = new Viewer(getElement("viewer"), getElement("zoom"));
let rater, task, requestedPosition, isBusy;
let grades, best; // keyed by result token
let versionIndex, lastResultIndex; // 0 is the input

const getResultToken = () => task.results[versionIndex - 1];

// Runs one action at a time. Its error stays visible until the next action.
async function runExclusively(action) {
  if (isBusy) return;
  isBusy = true;
  setMessage(getElement("problem"), null);
  await action().catch((error) => setMessage(getElement("problem"), error.message));
  isBusy = false;
}

async function fetchImage(token, index) {
  const query = new URLSearchParams({ rater, picture: task.picture, ...(token && { result: token }) });
  const { body } = await sendRequest(`picture?${query}`, LONG_TIMEOUT);
  const node = createElementWith("img", { src: URL.createObjectURL(body), alt: index ? `Result ${index}` : "The input" });
  await node.decode().finally(() => URL.revokeObjectURL(node.src));
  return node;
}

// Displays nothing until every version has loaded, so that none is identified by its latency or graded unseen.
async function loadTask(position) {
  requestedPosition = position;
  for (const id of ["start", "task", "note", "retry"]) getElement(id).hidden = true;
  setMessage(getElement("progress"), "Preparing the picture…");
  try {
    task = await fetchJson(`task?${new URLSearchParams({ rater, ...(position != null && { position }) })}`, LONG_TIMEOUT);
    getElement("navigation").hidden = false;
    getElement("rater").textContent = `Grading as ${task.rater}, ${task.done} done`;
    getElement("previous").disabled = !task.position;
    getElement("next").disabled = task.position >= task.total - (task.done === task.total ? 0 : 1);
    if (!task.picture) return setMessage(getElement("progress"), `All ${task.total} are graded. Thank you.`);
    if (task.problem) throw new Error(task.problem);
    showTask(await Promise.all([null, ...task.results].map(fetchImage)));
  } catch (error) {
    getElement("retry").hidden = false;
    setMessage(getElement("progress"), "The picture did not load, so it cannot be graded.");
    throw error;
  }
}

function showTask(images) {
  const hasSingleResult = task.results.length === 1;
  grades = { ...task.saved?.grades };
  best = new Set(task.saved?.best ?? (hasSingleResult ? task.results : []));
  setMessage(getElement("progress"), `Picture ${task.position + 1} of ${task.total}${task.saved ? ", graded before" : ""}`);
  if (task.results.length < task.models) {
    setMessage(getElement("note"), hasSingleResult ? "The results are identical, so this is a tie. Grade it once." : "Identical results are shown once, and share their grade and vote.");
  }
  getElement("best").hidden = getElement("tie").hidden = hasSingleResult;
  getElement("versions").replaceChildren(...images.map((_, index) => createElementWith("button", { onclick: () => showVersion(index) })));
  getElement("task").hidden = false;
  viewer.setImages(images);
  viewer.node.focus();
  showVersion(1);
}

function showVersion(requestedIndex) {
  versionIndex = (requestedIndex + task.results.length + 1) % (task.results.length + 1);
  lastResultIndex = versionIndex || lastResultIndex;
  viewer.showImage(versionIndex);
  [...getElement("versions").children].forEach((button, index) => {
    const token = task.results[index - 1];
    const labels = [grades[token] ? `grade ${grades[token]}` : "no grade", task.results.length > 1 && best.has(token) && (best.size > 1 ? "tied" : "best")];
    button.textContent = index ? `Result ${index}: ${labels.filter(Boolean).join(", ")}` : "The input";
    button.ariaPressed = index === versionIndex;
  });
  for (const button of getElement("grades").children) Object.assign(button, { disabled: !versionIndex, ariaPressed: grades[getResultToken()] === Number(button.value) });
  Object.assign(getElement("best"), { disabled: !versionIndex, ariaPressed: best.size === 1 && best.has(getResultToken()) });
  getElement("tie").ariaPressed = best.size > 1;
}

function setGrade(value) {
  if (versionIndex) grades[getResultToken()] = value;
  showVersion(versionIndex);
}

function setVote(tokens) {
  best = new Set(tokens);
  showVersion(versionIndex);
}

// Votes for the results with the highest grade, or for all results if only one has that grade.
function voteForTie() {
  const highest = task.results.filter((token) => grades[token] === Math.max(...Object.values(grades)));
  setVote(highest.length > 1 ? highest : task.results);
}

async function saveAnswer() {
  const ungradedIndex = task.results.findIndex((token) => !grades[token]) + 1;
  if (ungradedIndex) showVersion(ungradedIndex);
  if (ungradedIndex || !best.size) throw new Error(ungradedIndex ? `Result ${ungradedIndex} has no grade yet.` : "Pick the best result, or call it a tie.");
  const body = JSON.stringify({ study: task.study, rater, picture: task.picture, grades, best: [...best], replaces: task.saved });
  await sendRequest("answer", { method: "POST", headers: { "Content-Type": "application/json" }, body, ...LONG_TIMEOUT }).catch((error) => {
    throw error.status ? error : new Error("Nothing was saved, because `undome grade` is not answering. Start it, and save again.");
  });
  await loadTask();
}

const ACTIONS = {
  best: () => setVote([getResultToken()]),
  tie: voteForTie,
  save: () => runExclusively(saveAnswer),
  previous: () => runExclusively(() => loadTask(task.position - 1)),
  next: () => runExclusively(() => loadTask(task.position + 1)),
  larger: () => viewer.zoomIn(),
  smaller: () => viewer.zoomOut(),
  fit: () => viewer.setZoom(null),
  retry: () => runExclusively(() => loadTask(requestedPosition)),
  rename: () => location.reload(),
};
const SHORTCUTS = { b: "best", t: "tie", enter: "save", p: "previous", n: "next", "+": "larger", "=": "larger", "-": "smaller", 0: "fit" };

for (const [id, action] of Object.entries(ACTIONS)) getElement(id).addEventListener("click", action);
for (const button of getElement("grades").children) button.addEventListener("click", () => setGrade(Number(button.value)));
// Move the focus after a click, so that Enter and Space act as shortcuts and do not activate that button again.
getElement("task").addEventListener("click", (event) => event.detail && viewer.node.focus());

document.addEventListener("keydown", (event) => {
  const { key } = event;
  const button = getElement(SHORTCUTS[key.toLowerCase()]);
  const pressesButton = event.target.matches("button") && ["Enter", " "].includes(key);
  if (event.ctrlKey || event.metaKey || event.altKey || pressesButton || !getElement("start").hidden) return;
  if (button) button.checkVisibility() && button.click();
  else if (getElement("task").hidden) return;
  else if (/^[1-5]$/.test(key)) setGrade(Number(key));
  else if (key === " ") showVersion(versionIndex ? 0 : lastResultIndex);
  else if (key in ARROW_DIRECTIONS) event.shiftKey || ARROW_DIRECTIONS[key][1] ? viewer.panBy(...ARROW_DIRECTIONS[key]) : showVersion(versionIndex + ARROW_DIRECTIONS[key][0]);
  else return;
  event.preventDefault();
});

getElement("start").addEventListener("submit", (event) => {
  event.preventDefault();
  rater = event.target.elements.rater.value.trim();
  runExclusively(async () => {
    await loadTask();
    if (task.done && task.picture) setMessage(getElement("note"), `${task.rater} has graded ${task.done} already. If that was not you, change your name. ${getElement("note").hidden ? "" : getElement("note").textContent}`);
  });
});
