"""Every constant that was chosen by trial. A spread is the standard deviation of a log rate."""

# How far arms' effects may differ between an attribute's values, and the odds of each beforehand.
SPREADS = (0.01, 0.08, 0.16, 0.32, 0.64)
ATTRIBUTE_ODDS = (0.6, 0.12, 0.12, 0.1, 0.06)
COMBINATION_ODDS = (0.85, 0.05, 0.04, 0.04, 0.02)

# Fitting
ARM_SPREAD = 0.3  # between arms
LEVEL_CLICKS = 1.0  # imagined in each segment, at the rate of all
SEASON_CLICKS = 20.0  # imagined in each period, at the rate of all
SWEEPS = 2  # over the groupings
STEPS = 2  # in each solving for a table's rows and columns
DAMPING_CLICKS = 3.0  # a surprise much larger than this moves a log rate as its logarithm
NOISE_CLICKS = 10.0  # what the scatter of all rewards weighs against that of a segment's own
DOUBT = 1.0  # scales what a segment adds to the variance of an arm's log rate

# Changes
CHANGE_EVIDENCE = 10.0  # in nats, beyond what the number of tests explains
WATCHED_VALUES = 8  # of each attribute: those that arrived first
SHARP_FALL = 0.8  # of all rates to less than this share, after which effects are learnt again
