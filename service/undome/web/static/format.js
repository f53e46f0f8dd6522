// Formats a camera's status as text. A value that is not currently measured is omitted.

export const formatCount = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
export const formatIntensity = (fraction) =>
  fraction < 0.00005 ? "under 0.01% of white" : `${(fraction * 100).toFixed(2)}% of white`;
const formatBitrate = (bitsPerSecond) => `${(bitsPerSecond / 1e6).toFixed(2)} Mbit/s`;

export function formatDuration(seconds) {
  if (seconds < 90) return `${Math.max(1, Math.round(seconds))} s`;
  const minutes = Math.round(seconds / 60);
  return minutes < 60 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

export const isLive = (camera) => camera.state === "live";
const FAILURE_STATES = ["inference_unavailable", "filter_failed", "encoder_failed", "overloaded", "worker_restarting"];
const isUnfiltered = (camera) => FAILURE_STATES.includes(camera.filter_state);
export const isRemoving = (camera) => isLive(camera) && camera.filter_state === "removing";

// "bad" requires user action, and "wait" may resolve by itself.
export function getSeverity(camera) {
  if (camera.problem || (isLive(camera) && isUnfiltered(camera))) return "bad";
  if (!isLive(camera)) return ["offline", "password refused"].includes(camera.state) ? "bad" : "wait";
  return camera.is_published ? "good" : "wait";
}

export function describeState(camera) {
  if (!isLive(camera)) return camera.state;
  if (camera.filter_state === "off")
    return camera.mode === "off" ? "live, filter off" : "live, filter off at strength 0";
  if (isRemoving(camera) && camera.is_veiled)
    return camera.has_ring ? "live, removing a ring and a veil" : "live, removing a veil";
  return `live, ${camera.filter}`;
}

function describeGlare(camera) {
  if (camera.filter_state === "off") return "not looked for";
  if (isUnfiltered(camera) || camera.filter_state === "starting") return "not known";
  if (!camera.reflection_strength) return "none";
  return formatIntensity(camera.reflection_strength) + (isRemoving(camera) ? "" : ", left alone");
}

function describeVeil(camera) {
  if (!camera.veils || camera.filter_state === "off") return "not looked for";
  if (isUnfiltered(camera)) return "not known";
  if (camera.is_veiled) return "being removed";
  return camera.references ? "none removed" : "learning the view";
}

function describeVideo(camera) {
  if (camera.is_passthrough) return "the camera's own";
  return camera.why_always_encoded ? `encoded: ${camera.why_always_encoded}` : "encoded";
}

export function listFigures(camera) {
  const cumulativeFigures = [
    ["Storage", camera.gigabytes_per_day ? `${camera.gigabytes_per_day.toFixed(1)} GB a day` : "–"],
    ["Dropped", formatCount(camera.frames_dropped, "frame")],
  ];
  if (!isLive(camera)) return [["Video", "none"], ...cumulativeFigures];
  return [
    ["Glare", describeGlare(camera)],
    ["Veil", describeVeil(camera)],
    ["Video", describeVideo(camera)],
    ["Picture", camera.width ? `${camera.width}×${camera.height}` : "–"],
    ["Rate", `${camera.fps} fps`],
    ["In", formatBitrate(camera.bitrate_in)],
    ["Out", formatBitrate(camera.bitrate_out)],
    ["Delay", `${Math.round(camera.delay_ms)} ms`],
    ...cumulativeFigures,
    ["Decoder", camera.decoder ?? "–"],
    ["Encoder", camera.is_passthrough ? "idle" : (camera.encoder ?? "–")],
  ];
}
