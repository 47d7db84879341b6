"""The adaptive learner: a sparse Bayesian additive model of the log hazard.

`priors` defines the spike-and-slab prior and `design` the model's columns. `fit` alternates a
quadratic approximation of the likelihood with Gibbs sampling under it (`sampler`, `conditional`),
and adds the interactions, time-varying effects and missing indicators that `term_search` proposes.
`posterior` summarises the draws, `marginal` judges variables one at a time, and `learner` holds
the entry points.
"""
