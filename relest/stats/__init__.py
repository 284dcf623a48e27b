"""Statistics on counts, with no input, output or option names. Start at `posterior` and `losses`.

posterior         the Dirichlet posterior of an error rate, or of the proportions of v regions
losses            loss functions, and the Bayes estimate and posterior risk under each
numerical_losses  quadrature and minimization for losses without a closed form
proportions       confidence intervals for a binomial proportion
sequential        confidence sequences, which stay valid under optional stopping
comparison        exact differences of proportions, and multiple testing
thresholds        score thresholds that satisfy a constraint with given confidence
power             sample sizes and power
inference         `IntervalEstimate`, which every method returns, and the gate's decisions
design            `SamplingDesign`, with its `units` (clusters and weights) and `strata` (judge, prevalence)
linearization     `Linearization`, which a metric provides
effects           the effect of each unit under a design, and linear combinations of effects
jackknife         the one approximate interval and test
survey            effective sample sizes, Korn–Graubard, and the posterior under a judge
confusion         the confusion totals of each class, which `class_rates` and `class_averages` linearize
metrics           the definition of each metric, and the registry
numerics          the Beta distribution, root finding and array arithmetic
exceptions        the errors that `relest.api` translates

`tail_probability` is the probability beyond one confidence bound: 0.025 for a two-sided 95% interval.
Array arguments broadcast unless a docstring gives their shapes.
"""
