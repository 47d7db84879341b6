"""The two-step method of Alafchi et al.: three learners regress a risk index on the variables."""
