"""The supervised cold start: which steps go latent at each stage, and the loss. Section 3.1 of the paper."""
