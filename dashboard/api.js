// The HTTP API. Paths are relative, so that the dashboard works below any path of a proxy.

const PROOF = `cronward ${location.pathname}`;

/** Who is signed in, as /v1/whoami says. */
export const session = { me: null };

/** @param {string} scope */
export const may = (scope) => session.me.token.scopes.includes(scope);

export class ApiError extends Error {
  /**
   * @param {number} status 0 if the server cannot be reached
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @param {string} name */
export const jobPath = (name) => `v1/jobs/${encodeURIComponent(name)}`;

/**
 * @param {string} method
 * @param {string} path
 * @param {object} [values] the body, or for a GET the query
 * @param {AbortSignal} [signal]
 */
async function send(method, path, values = {}, signal) {
  const pairs = Object.entries(method === "GET" ? values : {}).flatMap(([name, value]) =>
    [value ?? []].flat().map((each) => [name, each]),
  );
  const body = method === "POST" || method === "PUT" ? JSON.stringify(values) : null;
  const headers = {
    "X-Cronward-Proof": localStorage.getItem(PROOF) ?? "",
    "Content-Type": "application/json",
  };
  const response = await fetch(pairs.length ? `${path}?${new URLSearchParams(pairs)}` : path, {
    method,
    headers,
    body,
    signal,
  }).catch(() => {
    throw new ApiError(0, "cronward-web cannot be reached");
  });
  if (response.ok) return response;
  const { error } = await response
    .json()
    .catch(() => ({ error: `the server answered with ${response.status}` }));
  throw new ApiError(response.status, error);
}

/** @type {(method: string, path: string, values?: object) => Promise<any>} */
export const call = async (method, path, values) => (await send(method, path, values)).json();

/** @type {(path: string, query?: object) => Promise<any>} */
export const get = (path, query) => call("GET", path, query);

/**
 * Server-sent events. EventSource cannot send the proof.
 * @param {string} path
 * @param {object} query
 * @param {AbortSignal} signal
 */
export async function* events(path, query, signal) {
  const reader = (await send("GET", path, query, signal)).body
    .pipeThrough(new TextDecoderStream())
    .getReader();
  for (let rest = "", piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const blocks = (rest + piece.value).split("\n\n");
    rest = blocks.pop();
    for (const [name, data] of blocks
      .map((block) => block.split("\n"))
      .filter(([first]) => first.startsWith("event: "))) {
      yield { name: name.slice("event: ".length), data: JSON.parse(data.slice("data: ".length)) };
    }
  }
}

/** @param {{code: string} | {token: string}} credential */
export async function signIn(credential) {
  localStorage.setItem(PROOF, (await call("POST", "session", credential)).proof);
}

export async function signOut() {
  await call("DELETE", "session").finally(() => localStorage.removeItem(PROOF));
}

/** @param {number} milliseconds */
export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
