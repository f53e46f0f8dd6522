// A camera's glare timeline: one row per day, with one mark per episode.

import { getCameraPath, fetchJson, sendRequest } from "./api.js";
import { Comparison, splitStackedImage } from "./comparison.js";
import { createElement, createElementWith, renderIfChanged, setMessage } from "./dom.js";
import { formatCount, formatDuration, formatIntensity } from "./format.js";

const HOUR_MS = 3600e3;
const DAY_MS = 24 * HOUR_MS;
const REFRESH_INTERVAL_MS = 15000;
const MAX_EPISODES = 5000;
const HIT_RADIUS_PX = 24; // a short episode's mark is much narrower than a fingertip
const KIND_LABELS = { ring: "Ring", veil: "Veil", "ring and veil": "Ring and veil" };

const createDateFormatter = (options) => new Intl.DateTimeFormat(undefined, options).format;
const formatDay = createDateFormatter({ weekday: "short", day: "numeric", month: "short" });
const formatHour = createDateFormatter({ hour: "numeric" });
const formatDateTime = createDateFormatter({ dateStyle: "medium", timeStyle: "short" });

function getTimeRange(episode) {
  const start = Date.parse(episode.start);
  return [start, start + episode.seconds * 1000];
}

function describeEpisode(episode) {
  const durationText = episode.end
    ? `for ${formatDuration(episode.seconds)}`
    : `for ${formatDuration(episode.seconds)} so far`;
  return `${KIND_LABELS[episode.kind]} from ${formatDateTime(Date.parse(episode.start))}, ${durationText}. Up to ${formatIntensity(episode.strength)}.`;
}

// One day means the last 24 hours. Longer ranges use calendar days, so that the sun's daily cycle aligns across rows.
function computeRows(days) {
  if (days === 1) {
    const end = new Date().setMinutes(60, 0, 0);
    return [{ label: "", start: end - DAY_MS, end }];
  }
  const getMidnight = (daysAgo) =>
    new Date(new Date().getFullYear(), new Date().getMonth(), new Date().getDate() - daysAgo).getTime();
  return Array.from({ length: days }, (_, daysAgo) => ({
    label: formatDay(getMidnight(daysAgo)),
    start: getMidnight(daysAgo),
    end: getMidnight(daysAgo - 1),
  }));
}

function positionInRow(node, row, [start, end]) {
  const [left, right] = [start, end].map((time) =>
    Math.min(1, Math.max(0, (time - row.start) / (row.end - row.start))),
  );
  Object.assign(node.style, { left: `min(${left * 100}%, 100% - 4px)`, width: `${(right - left) * 100}%` });
  return node;
}

export class Timeline {
  constructor(node, name) {
    Object.assign(this, { node, name, episodes: [], dueAt: 0, lastLoadId: 0, comparison: new Comparison() });
    this.chart = node.querySelector(".chart");
    this.detail = node.querySelector(".episode");
    this.total = node.querySelector(".total");
    this.detail.append(this.comparison.node);
    node.querySelector("select").addEventListener("change", () => this.loadEpisodes());
    node.querySelector(".earlier").addEventListener("click", () => this.moveSelection(1));
    node.querySelector(".later").addEventListener("click", () => this.moveSelection(-1));
    this.chart.addEventListener("click", (event) => this.handleClick(event));
  }

  updateStatus(camera, service) {
    this.retentionDays = service.history_days;
    const glareKey = `${camera.has_glare} ${camera.glare_seconds}`;
    // The open episode and its still are stored shortly after `has_glare` is set.
    const isEpisodePending = camera.has_glare && !(this.episodes[0]?.still && !this.episodes[0].end);
    if (glareKey !== this.glareKey || isEpisodePending || performance.now() > this.dueAt) this.loadEpisodes();
    this.glareKey = glareKey;
  }

  async loadEpisodes() {
    const days = Number(this.node.querySelector("select").value);
    const rows = computeRows(days);
    const loadId = ++this.lastLoadId;
    const since = rows.at(-1).start;
    this.dueAt = performance.now() + REFRESH_INTERVAL_MS;
    this.node.classList.toggle("empty", !this.retentionDays);
    if (!this.retentionDays) return setMessage(this.total, "No history is kept, because `history.days` is 0.");
    try {
      const episodes = await fetchJson(`${getCameraPath(this.name)}/episodes?since=${new Date(since).toISOString()}`);
      if (loadId !== this.lastLoadId) return;
      this.episodes = episodes;
    } catch (error) {
      return setMessage(this.total, error.message);
    }
    const seconds = this.episodes
      .map(getTimeRange)
      .reduce((sum, [start, end]) => sum + (end - Math.max(start, since)) / 1000, 0);
    const notes = [
      this.episodes.length
        ? `${formatCount(this.episodes.length, "episode")}, ${formatDuration(seconds)} in all.`
        : "No glare was removed in this time.",
      this.episodes.length === MAX_EPISODES && "Only the newest are shown.",
      days > this.retentionDays && `The history goes back ${formatCount(this.retentionDays, "day")}.`,
    ];
    setMessage(this.total, notes.filter(Boolean).join(" "));
    this.chart.dataset.days = days;
    renderIfChanged(this.chart, [rows, this.episodes, Math.floor(Date.now() / 60e3)], () => [
      ...rows.map((row) => this.createRow(row)),
      this.createAxis(rows[0]),
    ]);
    this.selectEpisode(this.episodes.find((episode) => episode.id === this.selectedEpisode?.id));
  }

  createRow(row) {
    const marks = this.episodes
      .filter((episode) => getTimeRange(episode)[0] < row.end && getTimeRange(episode)[1] >= row.start)
      .map((episode) => {
        const properties = { className: `mark ${episode.kind}`, title: describeEpisode(episode), episode };
        return positionInRow(createElementWith("span", properties), row, getTimeRange(episode));
      });
    const future =
      row.end > Date.now()
        ? [positionInRow(createElementWith("span", { className: "future" }), row, [Date.now(), row.end])]
        : [];
    return createElement(
      "div",
      createElement("span", row.label),
      createElementWith("div", { className: "track" }, ...future, ...marks),
    );
  }

  createAxis(row) {
    const hours = [0, 1, 2, 3].map((quarter) =>
      createElement("span", formatHour(row.start + (quarter * (row.end - row.start)) / 4)),
    );
    return createElement("div", createElement("span"), createElementWith("div", { className: "axis" }, ...hours));
  }

  handleClick({ clientX: x, clientY: y }) {
    const marks = [...this.chart.querySelectorAll(".mark")].map((mark) => {
      const bounds = mark.getBoundingClientRect();
      return {
        mark,
        distancePx: Math.hypot(
          Math.max(bounds.left - x, x - bounds.right, 0),
          Math.max(bounds.top - y, y - bounds.bottom, 0),
        ),
      };
    });
    const [nearest] = marks
      .filter(({ distancePx }) => distancePx <= HIT_RADIUS_PX)
      .sort((a, b) => a.distancePx - b.distancePx);
    if (nearest) this.selectEpisode(nearest.mark.episode, true);
  }

  moveSelection(offset) {
    const index = this.selectedEpisode ? this.episodes.indexOf(this.selectedEpisode) + offset : 0;
    if (this.episodes[index]) this.selectEpisode(this.episodes[index], true);
  }

  async selectEpisode(episode, isUserAction = false) {
    const shouldLoadStill = isUserAction || episode?.still !== this.selectedEpisode?.still;
    this.selectedEpisode = episode;
    const index = this.episodes.indexOf(episode);
    this.node.querySelector(".earlier").ariaDisabled = index === this.episodes.length - 1;
    this.node.querySelector(".later").ariaDisabled = index === 0 || !this.episodes.length;
    for (const mark of this.chart.querySelectorAll(".mark"))
      mark.classList.toggle("selected", mark.episode.id === episode?.id);
    this.detail.hidden = !episode;
    if (!episode) return;
    setMessage(this.detail.querySelector("p"), describeEpisode(episode));
    if (!shouldLoadStill) return;
    this.comparison.showPlaceholder(episode.still ? "Loading…" : "No still was kept of this episode");
    if (isUserAction) this.detail.scrollIntoView({ block: "nearest" });
    if (!episode.still) return;
    try {
      const views = await splitStackedImage((await sendRequest(`.${episode.still}`)).body);
      if (episode.id === this.selectedEpisode?.id) this.comparison.showViews(views);
    } catch (error) {
      if (episode.id === this.selectedEpisode?.id) this.comparison.showPlaceholder(error.message);
    }
  }
}
