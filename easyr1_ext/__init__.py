"""GRPO with latent replay. `easyr1/` integrates EasyR1, `upstream/` integrates verl, and both share these modules."""
