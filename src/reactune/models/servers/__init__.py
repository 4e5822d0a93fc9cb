"""Local models on a server that reactune starts: llama.cpp or vLLM."""
