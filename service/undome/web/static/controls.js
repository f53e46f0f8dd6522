// A camera's settings form. Each change is sent immediately, and the form then shows the service's state.

import { sendChange } from "./admin.js";
import { getCameraPath } from "./api.js";
import { AreaEditor, isRectangle } from "./areas.js";
import { createElement, createElementWith, renderIfChanged, setMessage } from "./dom.js";
import { formatCount, isLive } from "./format.js";

const SETTING_FORMATTERS = {
  mode: (mode) => mode,
  strength: (strength) => `${Math.round(strength * 100)}%`,
  veils: (veils) => (veils ? "on" : "off"),
  untouched: (areas) => (areas.length ? formatCount(areas.length, "area") : "none"),
};
const FORGET_CONFIRMATION =
  "Forget the references of the view that this camera shows now?\n\n" +
  "undome learns the view again as it looks now. A veil that is there now stays until the view has been seen clear.";

export class Controls {
  // `onStatus` receives the camera's status after each change.
  constructor(card, viewport, name, onStatus) {
    const form = card.querySelector("form");
    this.form = form;
    Object.assign(this, {
      name,
      onStatus,
      pendingCount: 0,
      changedAt: 0,
      drawingTools: card.querySelector(".drawing"),
    });
    this.drawButton = card.querySelector(".draw");
    this.forgetButton = form.querySelector(".forget");
    const closeButton = this.drawingTools.querySelector(".close-shape");
    this.editor = new AreaEditor(
      viewport,
      (untouched) => this.saveSettings({ untouched }),
      (cornerCount) => (closeButton.disabled = cornerCount < 3),
    );
    closeButton.disabled = true;
    closeButton.addEventListener("click", () => this.editor.closeDraft());
    this.drawButton.addEventListener("click", () => this.setDrawing(true));
    this.drawingTools.querySelector(".done").addEventListener("click", () => {
      this.setDrawing(false);
      this.drawButton.focus();
    });
    this.forgetButton.addEventListener("click", () => {
      if (confirm(FORGET_CONFIRMATION))
        this.submitChange("DELETE", "/references", undefined, "Forgotten. undome is learning this view again.");
    });
    const { strength } = form.elements;
    strength.addEventListener("input", () => this.renderStrength());
    strength.addEventListener("pointerdown", () => (this.isSliding = true));
    for (const type of ["pointerup", "pointercancel", "blur"])
      strength.addEventListener(type, () => (this.isSliding = false));
    form.addEventListener("submit", (event) => event.preventDefault());
    form.addEventListener("change", ({ target }) => {
      const value = { mode: target.value, strength: target.value / 100, veils: target.checked }[target.name];
      this.saveSettings({ [target.name]: value });
    });
  }

  setDrawing(isDrawing) {
    this.drawingTools.hidden = !isDrawing;
    this.editor.setEditing(isDrawing);
  }

  renderStrength() {
    const { strength, percent } = this.form.elements;
    percent.value = strength.ariaValueText = `${strength.value}%`;
  }

  saveSettings(settings) {
    return this.submitChange("PATCH", "", settings, "Saved.");
  }

  async submitChange(method, path, body, successMessage) {
    const outcomeNode = this.form.querySelector(".outcome");
    this.pendingCount++;
    setMessage(outcomeNode, "Saving…");
    outcomeNode.classList.remove("problem");
    let camera;
    try {
      camera = await sendChange(method, getCameraPath(this.name) + path, body);
      setMessage(outcomeNode, successMessage);
    } catch (error) {
      setMessage(outcomeNode, error.message);
      outcomeNode.classList.add("problem");
      outcomeNode.scrollIntoView({ block: "nearest" });
    }
    this.pendingCount--;
    this.changedAt = performance.now();
    this.onStatus(camera ?? this.camera);
  }

  // Ignores a status requested before the last change, which would revert the controls.
  updateStatus(camera, requestedAt) {
    if (this.pendingCount || requestedAt < this.changedAt) return;
    const { mode, strength, veils } = this.form.elements;
    this.camera = camera;
    mode.value = camera.mode;
    veils.checked = camera.veils;
    if (!this.isSliding) strength.value = Math.round(camera.strength * 100);
    this.renderStrength();
    this.editor.setAreas(camera.untouched);
    this.drawButton.disabled = !isLive(camera);
    this.forgetButton.disabled = !isLive(camera) || !camera.references;
    if (!isLive(camera)) this.setDrawing(false);
    setMessage(this.form.querySelector(".references"), `${formatCount(camera.references, "reference")} in all`);
    renderIfChanged(this.form.querySelector(".area-list"), camera.untouched, (areas) =>
      areas.map((area, index) => this.createAreaRow(area, index)),
    );
    for (const note of this.form.querySelectorAll(".override")) {
      const { setting } = note.dataset;
      note.hidden = !(setting in camera.overridden);
      renderIfChanged(note, [camera.overridden[setting]], ([value]) =>
        note.hidden ? [] : this.createOverrideNote(setting, value),
      );
    }
  }

  // The button is removed once its change applies, so it moves the focus to `nextFocus` first.
  createSettingButton(text, ariaLabel, nextFocus, getSettings) {
    const onclick = () => {
      nextFocus.focus();
      this.saveSettings(getSettings());
    };
    return createElementWith("button", { type: "button", ariaLabel, onclick }, text);
  }

  createAreaRow(area, index) {
    const removeButton = this.createSettingButton("Remove", `Remove area ${index + 1}`, this.drawButton, () => {
      this.editor.setAreas(this.editor.areas.filter((other) => JSON.stringify(other) !== JSON.stringify(area)));
      return { untouched: this.editor.areas };
    });
    return createElement(
      "li",
      `${index + 1}. ${isRectangle(area) ? "Rectangle" : `Polygon with ${area.length} corners`}`,
      removeButton,
    );
  }

  createOverrideNote(setting, value) {
    const nextFocus = this.form.querySelector(`[name=${setting}]`) ?? this.drawButton;
    const resetButton = this.createSettingButton("Reset", `Reset ${setting}`, nextFocus, () => ({ [setting]: null }));
    return [`Changed here. The config has: ${SETTING_FORMATTERS[setting](value)}.`, resetButton];
  }
}
