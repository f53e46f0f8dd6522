// A camera's live preview. Frames are requested only while it is visible, and the server encodes only on request.

import { getCameraPath, sendRequest } from "./api.js";
import { Comparison, splitStackedImage } from "./comparison.js";
import { sleepMs } from "./dom.js";
import { isLive, isRemoving } from "./format.js";

const TICK_MS = 150;
const TIMEOUT_MS = 4000;
const JPEG_BLOCK = 16; // block-aligned views compress identically, so their difference has no JPEG artifacts
// A thumbnail uses the last keyframe, so that 32 of them cost almost nothing.
const LARGE_PROFILE = { query: "view=both", height: 544, intervalMs: 0, staleMs: 2500 };
const THUMBNAIL_PROFILE = { query: "recent=true", height: 192, intervalMs: 4000, staleMs: 8000 };

export class Preview {
  constructor() {
    this.comparison = new Comparison();
    this.node = this.comparison.node;
    this.comparison.showPlaceholder("Waiting for a picture…");
    new IntersectionObserver((entries) => (this.isInView = entries.at(-1).isIntersecting)).observe(this.node);
  }

  updateStatus(camera, isLarge) {
    const profile = isLarge ? LARGE_PROFILE : THUMBNAIL_PROFILE;
    if (profile !== this.profile) this.dueAt = 0;
    Object.assign(this, { camera, profile });
    this.node.hidden = !isLive(camera);
    if (!isLive(camera)) this.comparison.showPlaceholder("Waiting for a picture…");
  }

  async pollFrames(card) {
    for (; card.isConnected; await sleepMs(TICK_MS)) {
      if (!this.isInView || document.hidden || performance.now() < this.dueAt) continue;
      const { camera, profile } = this;
      this.dueAt = performance.now() + profile.intervalMs;
      if (!this.comparison.before) this.comparison.showPlaceholder(this.errorText ?? "Waiting for a picture…");
      try {
        this.comparison.showViews(await this.fetchViews(camera, profile), isRemoving(camera));
        this.errorText = null;
        clearTimeout(this.staleTimer);
        this.staleTimer = setTimeout(
          () => this.comparison.showPlaceholder("No current picture. Trying again…"),
          profile.staleMs,
        );
      } catch {
        this.errorText = "No current picture. Trying again…";
        this.dueAt = Math.min(this.dueAt, performance.now() + 1000);
      }
    }
  }

  async fetchViews(camera, profile) {
    const height = Math.min(profile.height, camera.height - (camera.height % JPEG_BLOCK) || profile.height);
    const path = `${getCameraPath(camera.name)}/snapshot?${profile.query}&height=${height}`;
    const { body } = await sendRequest(path, { timeoutMs: TIMEOUT_MS });
    return profile === LARGE_PROFILE ? splitStackedImage(body) : [await createImageBitmap(body)];
  }
}
