"""One codec for each provider's API, used by the client, the proxy, the server and the log readers alike."""
