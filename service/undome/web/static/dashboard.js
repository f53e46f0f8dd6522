// Polls the service's status and updates the page.

import { fetchJson } from "./api.js";
import { CameraCard } from "./camera.js";
import { sleepMs, renderIfChanged, setMessage, createDefinitions } from "./dom.js";
import { renderSummary } from "./summary.js";
import "./upload.js";
import { getSeverity } from "./format.js";

const POLL_INTERVAL_MS = 1000;
const MAX_INITIALLY_OPEN = 3;
const cards = new Map();
const getElement = (id) => document.getElementById(id);
const getSortRank = (camera) => (getSeverity(camera) === "bad" ? 0 : camera.needs_cleaning ? 1 : 2);

// Moving a card in the DOM would blur it, so the other cards are moved around the focused one.
function reorderCards(nodes) {
  const list = getElement("cameras");
  if (nodes.every((node, index) => node === list.children[index])) return;
  const focusedIndex = nodes.findIndex((node) => node.contains(document.activeElement));
  if (focusedIndex < 0) return list.append(...nodes);
  nodes[focusedIndex].before(...nodes.slice(0, focusedIndex));
  nodes[focusedIndex].after(...nodes.slice(focusedIndex + 1));
}

function renderCameras(cameras, service, requestedAt) {
  for (const [name, card] of cards) {
    if (cameras.some((camera) => camera.name === name)) continue;
    card.node.remove();
    cards.delete(name);
  }
  const addedCameras = cameras.filter(({ name }) => !cards.has(name));
  const isInitiallyOpen = (camera) => cameras.length <= (getSeverity(camera) === "bad" ? 1 : MAX_INITIALLY_OPEN);
  for (const camera of addedCameras) cards.set(camera.name, new CameraCard(camera.name, isInitiallyOpen(camera)));
  for (const camera of cameras) cards.get(camera.name).updateStatus(camera, service, requestedAt);
  reorderCards(cameras.toSorted((a, b) => getSortRank(a) - getSortRank(b)).map(({ name }) => cards.get(name).node));
  for (const card of addedCameras.map(({ name }) => cards.get(name))) {
    card.preview.pollFrames(card.node);
    if (location.hash === `#${card.node.id}`) card.revealCard(true);
  }
}

function renderService(status) {
  const backend = status.backend ? `${status.backend} back end on ${status.device}` : "inference is restarting";
  setMessage(getElement("backend"), `version ${status.version} · model ${status.model.slice(0, 8)} · ${backend}`);
  const configError = status.config_problem && `The saved config is not in use. ${status.config_problem}`;
  setMessage(getElement("problem"), [configError, status.history_problem].filter(Boolean).join("\n"));
  const reasons = Object.entries(status.backend_reasons);
  getElement("reasons").hidden = !reasons.length;
  renderIfChanged(getElement("reasons").querySelector("dl"), reasons, createDefinitions);
}

async function refreshStatus() {
  const requestedAt = performance.now();
  let status, cameras;
  try {
    status = await fetchJson("v1/status");
    cameras = await fetchJson("v1/cameras");
  } catch (error) {
    getElement("site").hidden = true; // all of its content is stale
    return setMessage(
      getElement("problem"),
      error.status === 401 ? error.message : `${error.message} This page goes on trying.`,
    );
  }
  getElement("site").hidden = false;
  getElement("no-cameras").hidden = cameras.length > 0;
  renderService(status);
  renderSummary(getElement("summary"), cameras);
  renderCameras(cameras, status, requestedAt);
}

getElement("summary").addEventListener("click", (event) => {
  const card = cards.get(event.target.closest("a")?.textContent);
  if (!card) return;
  event.preventDefault();
  history.replaceState(null, "", `#${card.node.id}`);
  card.revealCard(true);
});

for (;;) {
  if (!document.hidden) await refreshStatus();
  await sleepMs(POLL_INTERVAL_MS);
}
