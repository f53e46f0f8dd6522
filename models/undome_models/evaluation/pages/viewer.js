// Displays one version of an image at a time. All versions share the zoom and the scroll position.

const ZOOM_LEVELS = [0.25, 0.5, 1, 2, 4, 8];
const PAN_FRACTION = 0.2;

export class Viewer {
  constructor(node, label) {
    Object.assign(this, { node, label, zoom: null });
    new ResizeObserver(() => this.setZoom(this.zoom)).observe(node);
    node.addEventListener("pointerdown", (event) => event.pointerType === "mouse" && node.setPointerCapture(event.pointerId));
    node.addEventListener("pointermove", (event) => {
      if (event.pointerType === "mouse" && event.buttons) node.scrollBy(-event.movementX, -event.movementY);
    });
  }

  setImages(images) {
    this.node.replaceChildren(...images);
    this.setZoom(null);
  }

  showImage(visibleIndex) {
    [...this.node.children].forEach((image, index) => image.classList.toggle("visible", index === visibleIndex));
  }

  get fitZoom() {
    const { clientWidth, clientHeight, firstElementChild: image } = this.node;
    return Math.min(clientWidth / image.naturalWidth, clientHeight / image.naturalHeight);
  }

  // A `zoom` of null fits the whole image. The centre of the viewport is preserved.
  setZoom(zoom) {
    const { node } = this;
    if (!node.firstElementChild) return;
    const x = (node.scrollLeft + node.clientWidth / 2) / node.scrollWidth;
    const y = (node.scrollTop + node.clientHeight / 2) / node.scrollHeight;
    this.zoom = zoom;
    node.style.setProperty("--width", `${node.firstElementChild.naturalWidth * (zoom ?? this.fitZoom)}px`);
    node.classList.toggle("enlarged", zoom > 1);
    node.scrollTo(x * node.scrollWidth - node.clientWidth / 2, y * node.scrollHeight - node.clientHeight / 2);
    this.label.value = `${Math.round((zoom ?? this.fitZoom) * 100)}%`;
  }

  zoomIn() {
    this.setZoom(ZOOM_LEVELS.find((zoom) => zoom > (this.zoom ?? this.fitZoom)) ?? this.zoom);
  }

  zoomOut() {
    this.setZoom(ZOOM_LEVELS.findLast((zoom) => zoom < this.zoom && zoom > this.fitZoom) ?? null);
  }

  panBy(stepsX, stepsY) {
    this.node.scrollBy(stepsX * PAN_FRACTION * this.node.clientWidth, stepsY * PAN_FRACTION * this.node.clientHeight);
  }
}
