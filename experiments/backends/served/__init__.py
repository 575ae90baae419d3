"""An open model on a vLLM or llama.cpp server."""
