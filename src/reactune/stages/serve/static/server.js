export async function request(path, body, signal) {
  const key = document.getElementById("key").value;
  const response = await fetch(`api/${path}`, {
    method: body ? "POST" : "GET",
    headers: { "content-type": "application/json", ...(key && { "x-reactune-key": key }) },
    body: body && JSON.stringify(body),
    signal,
  });
  if (response.status === 401) document.getElementById("key-field").hidden = false;
  if (!response.ok) throw new Error((await response.json()).error.message);
  return response;
}

export async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const lines = (unread + piece.value).split("\n\n");
    unread = lines.pop();
    for (const line of lines) {
      if (line === "data: [DONE]") return;
      const event = JSON.parse(line.slice("data: ".length));
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
  throw new Error("The server hung up.");
}
