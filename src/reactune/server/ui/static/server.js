const keyField = document.getElementById("key");

// The printed link brings the token. It leaves the address bar, where it would be copied, bookmarked or seen.
const linked = new URLSearchParams(location.search).get("token");
if (linked) {
  localStorage.setItem("token", linked);
  history.replaceState(null, "", location.pathname + location.hash);
}

function unreachable() {
  throw new Error("The server does not answer. Is `reactune serve` still running?");
}

export async function request(path, body, signal) {
  const key = keyField.value.trim() || localStorage.getItem("token");
  if (/[^ -~]/.test(key)) throw new Error("That holds a character that no token or key has.");
  const response = await fetch(`api/${path}`, {
    method: body ? "POST" : "GET",
    headers: { "content-type": "application/json", ...(key && { "x-reactune-key": key }) },
    body: body && JSON.stringify(body),
    signal,
  }).catch(unreachable);
  if (response.status === 401) document.getElementById("key-field").hidden = false;
  if (!response.ok) throw new Error((await response.json().catch(unreachable)).error.message);
  return response;
}

// A browser writes what a page stores to disk. So it keeps the token, which ends with the server, and never the key.
// A wrong one is reported by whatever needs it.
keyField.addEventListener("change", () =>
  request("pass").then(async (response) => localStorage.setItem("token", await response.json()), () => {}),
);

export async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  const read = () => reader.read().catch(unreachable);
  let unread = "";
  for (let piece = await read(); !piece.done; piece = await read()) {
    const lines = (unread + piece.value).split("\n\n");
    unread = lines.pop();
    for (const line of lines) {
      if (line === "data: [DONE]") return;
      const event = JSON.parse(line.slice("data: ".length));
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
  unreachable();
}
