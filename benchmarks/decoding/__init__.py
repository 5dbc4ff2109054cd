"""The speed of decoding, in vLLM and in transformers."""
