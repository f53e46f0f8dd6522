// A one-line summary of all cameras, with a link to each camera that needs attention.

import { createElement, createElementWith, renderIfChanged } from "./dom.js";
import { formatCount, isLive, isRemoving, getSeverity } from "./format.js";

export function renderSummary(node, cameras) {
  const selectNames = (predicate) => cameras.filter(predicate).map((camera) => camera.name);
  const groups = [
    ["", `${formatCount(cameras.length, "camera")}, ${selectNames(isLive).length} live`, []],
    ["bad", "In trouble", selectNames((camera) => getSeverity(camera) === "bad")],
    ["wait", "Starting", selectNames((camera) => getSeverity(camera) === "wait")],
    ["wait", "Needs cleaning", selectNames((camera) => camera.needs_cleaning)],
    ["good", "Removing glare", selectNames(isRemoving)],
  ].filter(([severity, , names]) => !severity || names.length);
  node.hidden = !cameras.length;
  renderIfChanged(node, groups, () =>
    groups.map(([severity, text, names]) => {
      const links = names.map((name) => createElementWith("a", { href: `#camera-${name}` }, name));
      return createElement(
        "li",
        createElementWith("strong", { className: severity }, severity ? `${text} (${names.length})` : text),
        ...links,
      );
    }),
  );
}
