"""GRPO with latent replay: `easyr1/` adapts EasyR1, `upstream/` adapts verl, and the modules here serve both."""
