// One camera's card: a thumbnail when collapsed, and all details and controls when expanded.

import { renderAddresses } from "./addresses.js";
import { Controls } from "./controls.js";
import { cloneTemplate, renderIfChanged, setMessage, createDefinitions } from "./dom.js";
import { Preview } from "./preview.js";
import { Timeline } from "./timeline.js";
import { formatDuration, listFigures, describeState, getSeverity } from "./format.js";

export class CameraCard {
  constructor(name, isOpen) {
    this.node = cloneTemplate("camera");
    this.node.id = `camera-${name}`;
    this.findElement("h2").textContent = name;
    this.findElement(".toggle").ariaLabel = `Details of ${name}`;
    this.preview = new Preview();
    this.findElement(".view").prepend(this.preview.node);
    const { viewport } = this.preview.comparison;
    this.controls = new Controls(this.node, viewport, name, (camera) =>
      this.updateStatus(camera, this.service, Infinity),
    );
    this.timeline = new Timeline(this.findElement(".history"), name);
    this.findElement(".toggle").addEventListener("click", () => this.revealCard(!this.isOpen));
    viewport.addEventListener("click", () => this.isOpen || this.revealCard(true));
    this.setOpen(isOpen);
  }

  findElement(selector) {
    return this.node.querySelector(selector);
  }

  setOpen(isOpen) {
    this.isOpen = this.findElement(".toggle").ariaExpanded = isOpen;
    this.findElement(".toggle").textContent = isOpen ? "Close" : "Open";
    this.node.classList.toggle("open", isOpen);
    if (!isOpen) this.controls.setDrawing(false);
    if (this.camera) this.updateStatus(this.camera, this.service, this.requestedAt);
  }

  revealCard(isOpen) {
    this.setOpen(isOpen);
    this.findElement(".toggle").focus({ preventScroll: true });
    this.node.scrollIntoView({ block: isOpen ? "start" : "nearest" });
  }

  updateStatus(camera, service, requestedAt) {
    Object.assign(this, { camera, service, requestedAt });
    setMessage(this.findElement(".state"), describeState(camera));
    this.node.dataset.tone = getSeverity(camera);
    setMessage(this.findElement(".problem"), camera.problem);
    const recentGlareText = camera.glare_seconds
      ? `, ${formatDuration(camera.glare_seconds)} of it in the last 24 hours`
      : "";
    setMessage(
      this.findElement(".advice"),
      camera.needs_cleaning ? `This dome needs cleaning. It keeps having glare${recentGlareText}.` : null,
    );
    this.preview.updateStatus(camera, this.isOpen);
    if (!this.isOpen) return;
    renderIfChanged(this.findElement(".figures"), listFigures(camera), createDefinitions);
    renderAddresses(this.findElement(".urls"), camera, service);
    this.controls.updateStatus(camera, requestedAt);
    this.timeline.updateStatus(camera, service);
  }
}
