// Sends requests that change settings, and prompts for the admin password when the service requires it.

import { ApiError, fetchJson } from "./api.js";
import { setMessage } from "./dom.js";

const dialog = document.getElementById("admin");
const passwordInput = dialog.querySelector("input[type=password]");
let headers = {}; // held only in memory, so closing the page logs out
let queue = Promise.resolve();

function promptForPassword(wasRejected) {
  setMessage(dialog.querySelector(".problem"), wasRejected ? "That is not the admin password." : null);
  passwordInput.value = dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => resolve(dialog.returnValue && passwordInput.value), { once: true }),
  );
}

async function sendAuthenticated(method, path, body) {
  for (;;) {
    try {
      return await fetchJson(path, { method, body: JSON.stringify(body), headers, isChange: true });
    } catch (error) {
      if (!error.message.includes("admin_password")) throw error;
    }
    const password = await promptForPassword("Authorization" in headers);
    const credentials = String.fromCharCode(...new TextEncoder().encode(`admin:${password}`));
    headers = password ? { Authorization: `Basic ${btoa(credentials)}` } : {};
    if (!password) throw new ApiError("Nothing was changed. Changes need the admin password.");
  }
}

// Changes are serialized, so that the last one wins.
export function sendChange(method, path, body) {
  const response = queue.then(() => sendAuthenticated(method, path, body));
  queue = response.catch(() => {});
  return response;
}

dialog.querySelector(".cancel").addEventListener("click", () => dialog.close());
