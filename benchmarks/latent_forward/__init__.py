"""The time, memory and operations of a forward and backward with latents."""
