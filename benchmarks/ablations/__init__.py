"""What spans, latents and the readout loss each contribute, measured on trained models."""
