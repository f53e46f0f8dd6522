// An image with a before-and-after slider, and a view of the removed light.

import { cloneTemplate, setMessage } from "./dom.js";

const DIFFERENCE_GAIN_DOUBLINGS = 2;

// The service stacks the original above the cleaned image.
export async function splitStackedImage(blob) {
  const stacked = await createImageBitmap(blob);
  const height = stacked.height / 2;
  const views = await Promise.all([0, height].map((top) => createImageBitmap(stacked, 0, top, stacked.width, height)));
  stacked.close();
  return views;
}

export class Comparison {
  constructor() {
    this.node = cloneTemplate("comparison");
    this.viewport = this.node.querySelector(".picture");
    this.canvas = this.node.querySelector("canvas");
    this.slider = this.node.querySelector("[type=range]");
    this.removedCheckbox = this.node.querySelector("[type=checkbox]");
    this.node.addEventListener("input", () => this.drawCanvas());
  }

  // Without `after`, only `before` is drawn.
  showViews([before, after], isChanged = true) {
    this.before?.close();
    this.after?.close();
    Object.assign(this, { before, after, isChanged, placeholderText: null });
    this.drawCanvas();
  }

  // Clears the canvas, so that a stale frame is never mistaken for a live one.
  showPlaceholder(placeholderText) {
    this.showViews([]);
    this.placeholderText = placeholderText;
    this.drawCanvas();
  }

  drawCanvas() {
    const { canvas, before, after } = this;
    const context = canvas.getContext("2d");
    const view = !after ? "plain" : this.removedCheckbox.checked ? "removed" : "split";
    const isEmpty = view === "removed" && !this.isChanged;
    this.node.dataset.view = isEmpty ? "plain" : view;
    setMessage(
      this.node.querySelector(".excuse"),
      isEmpty ? "Nothing was removed from this picture" : this.placeholderText,
    );
    context.reset();
    if (!before) return;
    const { width, height } = before;
    Object.assign(canvas, { width, height });
    this.viewport.style.setProperty("--aspect", width / height);
    if (isEmpty) return;
    context.drawImage(before, 0, 0);
    if (view === "removed") {
      context.globalCompositeOperation = "difference";
      context.drawImage(after, 0, 0);
      context.globalCompositeOperation = "lighter";
      for (let i = 0; i < DIFFERENCE_GAIN_DOUBLINGS; i++) context.drawImage(canvas, 0, 0);
    } else if (view === "split") {
      const splitX = Math.round((width * this.slider.value) / 100);
      context.drawImage(after, splitX, 0, width, height, splitX, 0, width, height);
      context.fillStyle = "white";
      context.fillRect(splitX - width / 800, 0, width / 400, height);
    }
  }
}
