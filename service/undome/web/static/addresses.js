// A camera's URLs, with the notes that a recorder's setup needs.

import { createElement, cloneTemplate, sleepMs, parseInlineCode, renderIfChanged } from "./dom.js";

const URL_LABELS = {
  cleaned: "Cleaned stream, for the recorder",
  sub: "Smaller cleaned stream, for previews and detection",
  raw: "The camera's own stream, for evidence",
  onvif: "ONVIF, for a recorder that adds cameras that way",
};

function createUrlRow([kind, url]) {
  const node = cloneTemplate("url");
  const [code, button] = node.querySelectorAll("code, button");
  node.querySelector("span").textContent = URL_LABELS[kind];
  code.textContent = url;
  button.ariaLabel = `Copy the ${kind} address`;
  button.addEventListener("click", async () => {
    getSelection().selectAllChildren(code);
    // The asynchronous Clipboard API requires HTTPS, which a host on a LAN rarely has.
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
    await sleepMs(1200);
    button.textContent = "Copy";
  });
  return node;
}

function getLoginNote({ username, is_password_generated: isGenerated }) {
  if (!username) return "These need no login.";
  const password = isGenerated
    ? "the generated password, which `undome urls` shows"
    : "the password in `auth.password`";
  return `Log in as \`${username}\` with ${password}. It is not the camera's own login.`;
}

function getReachabilityNote(url, service) {
  const host = new URL(url.replace("rtsp", "http")).hostname;
  if (service.is_rtsp_loopback) {
    return `\`${host}\` works only on this box. For a recorder elsewhere, set \`rtsp: {host: 0.0.0.0}\` or start undome with \`--host 0.0.0.0\`.`;
  }
  const isLoopback = /^(localhost|127\.[\d.]+|\[::1\])$/.test(host);
  return (
    isLoopback &&
    `\`${host}\` works only on this box. On a recorder elsewhere, put this box's network address in its place.`
  );
}

export function renderAddresses(node, camera, service) {
  const urls = Object.keys(URL_LABELS)
    .map((kind) => [kind, kind === "onvif" ? camera.onvif_url : camera.urls[kind]])
    .filter(([, url]) => url);
  const notes = [getLoginNote(service), getReachabilityNote(camera.urls.cleaned, service)].filter(Boolean);
  renderIfChanged(node, [urls, notes], () => [
    ...urls.map(createUrlRow),
    ...notes.map((note) => createElement("p", ...parseInlineCode(note))),
  ]);
}
