// DOM helpers. Text from the server or a user is always set as text, never as markup.

export function createElement(tag, ...children) {
  const node = document.createElement(tag);
  node.append(...children);
  return node;
}

export function createElementWith(tag, properties, ...children) {
  return Object.assign(createElement(tag, ...children), properties);
}

export function cloneTemplate(id) {
  return document.getElementById(id).content.firstElementChild.cloneNode(true);
}

export function createDefinitions(pairs) {
  return pairs.map(([term, value]) =>
    createElement("div", createElement("dt", term), createElement("dd", ...[value].flat())),
  );
}

// Text in backticks becomes a `code` element.
export function parseInlineCode(text) {
  return text.split("`").map((part, index) => (index % 2 ? createElement("code", part) : part));
}

const renderedKeys = new WeakMap();

// Renders only if `data` changed. Otherwise every poll would clear the selection, drop the focus and make a screen
// reader repeat itself.
export function renderIfChanged(node, data, createChildren) {
  const key = JSON.stringify(data);
  if (renderedKeys.get(node) !== key) node.replaceChildren(...createChildren(data));
  renderedKeys.set(node, key);
}

export function setMessage(node, text) {
  renderIfChanged(node, text ?? "", parseInlineCode);
  node.hidden = !text;
}

export function sleepMs(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}
