// The API client. Each failure becomes an `ApiError` whose message states the cause.

const TIMEOUT_MS = 5000;
const LOGIN_CHANGED_MESSAGE = "undome no longer takes this page's password. Reload the page to log in again.";

export class ApiError extends Error {
  constructor(message, status = 0) {
    super(message);
    this.status = status;
  }
}

// If the page's URL contains credentials, `fetch` rejects relative URLs that inherit them.
export const resolveUrl = (path) => new URL(path, location.origin + location.pathname);

export const getCameraPath = (name) => `v1/cameras/${encodeURIComponent(name)}`;

let isLoggedOut = false; // once set, further requests would only count as failed logins

// Returns the response's headers and complete body, so that the timeout covers both.
export async function sendRequest(path, { timeoutMs = TIMEOUT_MS, headers, isChange, ...options } = {}) {
  if (isLoggedOut) throw new ApiError(LOGIN_CHANGED_MESSAGE, 401);
  let response, body;
  try {
    const signal = AbortSignal.timeout(timeoutMs);
    response = await fetch(resolveUrl(path), {
      ...options,
      signal,
      headers: { "X-Requested-With": "undome", ...headers },
    });
    body = await response.blob();
  } catch {
    throw new ApiError("undome is not answering.");
  }
  if (response.ok) return { headers: response.headers, body };
  if (response.status === 401 && !isChange) {
    isLoggedOut = true;
    throw new ApiError(LOGIN_CHANGED_MESSAGE, 401);
  }
  const detail = await parseJson({ body }).then(
    (json) => json.detail,
    () => null,
  );
  throw new ApiError(typeof detail === "string" ? detail : `The answer was error ${response.status}.`, response.status);
}

const parseJson = async ({ body }) => (body.size ? JSON.parse(await body.text()) : null);

export const fetchJson = (path, options) => sendRequest(path, options).then(parseJson);
