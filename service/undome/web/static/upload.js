// The image drop zone. Each file gets its own result, newest first.

import { sendRequest } from "./api.js";
import { Comparison, splitStackedImage } from "./comparison.js";
import { createElementWith, cloneTemplate, setMessage } from "./dom.js";

const MAX_RESULTS = 12;
const MAX_MEGABYTES = 64;
const TIMEOUT_MS = 330_000; // longer than the service's own timeout
const dropZone = document.getElementById("drop");
const results = document.getElementById("results");
const note = document.getElementById("upload-note");
let queue = Promise.resolve();

async function requestCleaning(file, query = "") {
  if (file.size > MAX_MEGABYTES << 20) throw new Error(`It is over ${MAX_MEGABYTES} MB.`);
  const body = await file.arrayBuffer().catch(() => {
    throw new Error("The browser cannot read it. Has it been moved or changed?");
  });
  return sendRequest(`v1/clean${query}`, { method: "POST", body, timeoutMs: TIMEOUT_MS });
}

function showResultMessage(result, text, isProblem = false) {
  const messageNode = result.querySelector(".verdict");
  setMessage(messageNode, text);
  messageNode.classList.toggle("problem", isProblem);
}

// The service renders the comparison, since browsers cannot display TIFF and apply image orientation inconsistently.
async function showComparison(file, result) {
  if (!result.isConnected) return;
  showResultMessage(result, "Cleaning…");
  const { headers, body } = await requestCleaning(file, "?preview=true");
  const isChanged = headers.get("X-Undome-Changed") === "true";
  const confidence = Math.round(headers.get("X-Undome-Confidence") * 100);
  const comparison = new Comparison();
  comparison.showViews(await splitStackedImage(body), isChanged);
  result.append(comparison.node);
  result.querySelector("button").hidden = !isChanged;
  showResultMessage(
    result,
    `${isChanged ? "A reflection was removed" : "It was left as it is"} (${confidence}% sure of a reflection).`,
  );
}

async function downloadCleaned(file) {
  const href = URL.createObjectURL((await requestCleaning(file)).body);
  createElementWith("a", { href, download: `cleaned-${file.name}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function enqueueFiles(entries) {
  setMessage(
    note,
    entries.length > MAX_RESULTS
      ? `Only the first ${MAX_RESULTS} of ${entries.length} are cleaned here. \`undome clean\` takes any number.`
      : null,
  );
  const addedResults = entries.slice(0, MAX_RESULTS).map(({ file, isDirectory }) => {
    const result = cloneTemplate("result");
    const showError = (error) => showResultMessage(result, error.message, true);
    result.querySelector("h3").textContent = file.name;
    result.querySelector("button").addEventListener("click", () => downloadCleaned(file).catch(showError));
    showResultMessage(
      result,
      isDirectory ? "This is a folder. Drop the pictures in it, or give it to `undome clean`." : "Waiting…",
      isDirectory,
    );
    if (!isDirectory) queue = queue.then(() => showComparison(file, result)).catch(showError);
    return result;
  });
  results.replaceChildren(...[...addedResults, ...results.children].slice(0, MAX_RESULTS));
}

dropZone.querySelector("input").addEventListener("change", ({ target }) => {
  enqueueFiles([...target.files].map((file) => ({ file, isDirectory: false })));
  target.value = ""; // otherwise selecting the same file again would fire no change event
});
document.addEventListener("dragover", (event) => event.preventDefault());
document.addEventListener("drop", (event) => {
  event.preventDefault();
  const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
  enqueueFiles(
    items.map((item) => ({ file: item.getAsFile(), isDirectory: Boolean(item.webkitGetAsEntry()?.isDirectory) })),
  );
  if (!items.length) setMessage(note, "That is not a file. Save the picture first, and then drop it here.");
  dropZone.scrollIntoView({ block: "start" });
});
