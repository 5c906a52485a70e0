"""From a log density to estimates with standard errors, or to a target for a sampler."""
