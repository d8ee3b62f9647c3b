"""The θ-scheme: the backward sweep that fits it, and its correction on out-of-sample paths.

`sweep` fits one `FittedStep` for each time step. `correction` follows new paths and weights the residuals of
that fit by the `adjoint` process. `running_sums` accumulates those samples, and `estimate` turns them into
Y₀, Z₀ and their errors.
"""
