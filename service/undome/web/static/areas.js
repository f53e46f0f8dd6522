// Displays the untouched areas over a camera's preview, and edits them by mouse, touch or keyboard.

const DRAG_THRESHOLD_PX = 8; // a pointer that moves less than this is a tap
const HIT_RADIUS_PX = { mouse: 10, pen: 14, touch: 22 }; // a press within this distance hits a corner
const MIN_SIDE = 0.005;
const MAX_CORNERS = 100;
const KEY_STEP = 0.01;
const LONG_KEY_STEP = 0.1;
const ARROW_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

export const isRectangle = (area) => !Array.isArray(area[0]);
const getCorners = (area) =>
  isRectangle(area)
    ? [
        [0, 1],
        [2, 1],
        [2, 3],
        [0, 3],
      ].map(([x, y]) => [area[x], area[y]])
    : area;
const createRectangle = ([x1, y1], [x2, y2]) => [
  Math.min(x1, x2),
  Math.min(y1, y2),
  Math.max(x1, x2),
  Math.max(y1, y2),
];
const clampFraction = (value) => Math.round(Math.min(1, Math.max(0, value)) * 1e4) / 1e4;

function hasMinimumSize(area) {
  const coordinatesByAxis = [0, 1].map((axis) => getCorners(area).map((corner) => corner[axis]));
  return (
    getCorners(area).length >= 3 &&
    coordinatesByAxis.every((values) => Math.max(...values) - Math.min(...values) >= MIN_SIDE)
  );
}

function createSvgElement(tag, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return node;
}

const formatPercent = (value) => `${value * 100}%`;
const createHandle = ([x, y], className) =>
  createSvgElement("circle", { cx: formatPercent(x), cy: formatPercent(y), class: className });

export class AreaEditor {
  // `onChange` receives all areas. `onDraft` receives the corner count of the polygon being drawn.
  constructor(container, onChange, onDraft) {
    Object.assign(this, { container, onChange, onDraft, areas: [], draft: [], cursor: [0.5, 0.5] });
    this.node = createSvgElement("svg", {
      class: "areas",
      role: "application",
      "aria-label": "Untouched areas on the picture",
    });
    container.append(this.node);
    this.node.addEventListener("pointerdown", (event) => this.handlePointerDown(event));
    this.node.addEventListener("pointermove", (event) => this.handlePointerMove(event));
    this.node.addEventListener("pointerup", (event) => this.handlePointerUp(event));
    this.node.addEventListener("pointercancel", () => this.setDraft(this.draft));
    this.node.addEventListener("keydown", (event) => this.handleKeyDown(event));
    this.setEditing(false);
  }

  setAreas(areas) {
    if (this.activePress || JSON.stringify(areas) === JSON.stringify(this.areas)) return;
    this.areas = areas;
    this.renderAreas();
  }

  setEditing(isEditing) {
    if (!isEditing) this.closeDraft();
    this.isEditing = isEditing;
    this.container.classList.toggle("editing", isEditing);
    this.node.tabIndex = isEditing ? 0 : -1;
    this.node.ariaHidden = !isEditing;
    if (isEditing) this.node.focus();
    this.renderAreas();
  }

  setDraft(draft) {
    Object.assign(this, { draft, activePress: null, draggedAreas: null });
    this.onDraft(draft.length);
    this.renderAreas();
  }

  closeDraft() {
    if (this.draft.length) this.commitAreas(hasMinimumSize(this.draft) ? [...this.areas, this.draft] : null);
  }

  commitAreas(areas, draft = []) {
    if (areas) this.onChange((this.areas = areas));
    this.setDraft(draft);
  }

  addCorner(point, hitRadiusPx) {
    const isHit = (corner) => corner && this.measureDistancePx(corner, point) <= hitRadiusPx;
    const isClosing =
      this.draft.length >= 3 &&
      (isHit(this.draft[0]) || this.measureDistancePx(this.draft.at(-1), point) <= hitRadiusPx / 3);
    if (isClosing || this.draft.length === MAX_CORNERS) this.closeDraft();
    else this.setDraft([...this.draft, point]);
  }

  getEventPoint(event) {
    const bounds = this.node.getBoundingClientRect();
    return [
      clampFraction((event.clientX - bounds.left) / bounds.width),
      clampFraction((event.clientY - bounds.top) / bounds.height),
    ];
  }

  measureDistancePx([x1, y1], [x2, y2]) {
    const bounds = this.node.getBoundingClientRect();
    return Math.hypot((x1 - x2) * bounds.width, (y1 - y2) * bounds.height);
  }

  handlePointerDown(event) {
    if (!this.isEditing || !event.isPrimary || event.button) return;
    this.node.setPointerCapture(event.pointerId);
    const start = this.getEventPoint(event);
    const hitRadiusPx = HIT_RADIUS_PX[event.pointerType] ?? HIT_RADIUS_PX.mouse;
    const candidates = this.areas.flatMap((area, areaIndex) =>
      getCorners(area).map((corner, cornerIndex) => ({
        areaIndex,
        cornerIndex,
        distancePx: this.measureDistancePx(corner, start),
      })),
    );
    const [corner] = candidates
      .filter(({ distancePx }) => distancePx <= hitRadiusPx)
      .sort((a, b) => a.distancePx - b.distancePx);
    this.activePress = { start, hitRadiusPx, corner };
  }

  handlePointerMove(event) {
    if (!this.activePress || !event.isPrimary || this.draft.length) return;
    const { start, corner } = this.activePress;
    const point = this.getEventPoint(event);
    if (!this.draggedAreas && this.measureDistancePx(start, point) < DRAG_THRESHOLD_PX) return;
    const area = this.areas[corner?.areaIndex];
    if (!area) this.draggedAreas = [...this.areas, createRectangle(start, point)];
    else if (isRectangle(area))
      this.draggedAreas = this.areas.with(
        corner.areaIndex,
        createRectangle(getCorners(area)[(corner.cornerIndex + 2) % 4], point),
      );
    else this.draggedAreas = this.areas.with(corner.areaIndex, area.with(corner.cornerIndex, point));
    this.renderAreas();
  }

  handlePointerUp(event) {
    if (!this.activePress || !event.isPrimary) return;
    const draggedArea = this.draggedAreas?.at(this.activePress.corner?.areaIndex ?? -1);
    if (draggedArea) this.commitAreas(hasMinimumSize(draggedArea) ? this.draggedAreas : null);
    else this.addCorner(this.getEventPoint(event), this.activePress.hitRadiusPx);
  }

  handleKeyDown(event) {
    const step = event.shiftKey ? LONG_KEY_STEP : KEY_STEP;
    if (event.key in ARROW_DIRECTIONS)
      this.cursor = this.cursor.map((value, axis) => clampFraction(value + ARROW_DIRECTIONS[event.key][axis] * step));
    else if (event.key === " ") this.addCorner(this.cursor, 0);
    else if (event.key === "Enter") this.closeDraft();
    else if (event.key === "Backspace") this.setDraft(this.draft.slice(0, -1));
    else if (event.key === "Escape") this.setDraft([]);
    else return;
    event.preventDefault();
    this.renderAreas();
  }

  renderAreas() {
    const areas = this.draggedAreas ?? this.areas;
    const outlines = createSvgElement("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none" });
    outlines.append(
      ...areas.map((area) => createSvgElement("polygon", { points: getCorners(area).join(" ") })),
      createSvgElement("polyline", { points: this.draft.join(" ") }),
    );
    const labels = areas.map(getCorners).map((points, index) => {
      const [x, y] = [0, 1].map((axis) =>
        formatPercent(points.reduce((sum, point) => sum + point[axis], 0) / points.length),
      );
      return createSvgElement("text", { x, y }, index + 1);
    });
    const handles = [...areas.flatMap(getCorners), ...this.draft].map((corner) => createHandle(corner, "corner"));
    this.node.replaceChildren(
      outlines,
      ...labels,
      ...(this.isEditing ? [...handles, createHandle(this.cursor, "cursor")] : []),
    );
  }
}
