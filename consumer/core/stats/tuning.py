"""Every constant that was chosen by trial. None of them changes a total.

Evidence is a log likelihood ratio, in nats. A "click" is one click's worth of information, whatever
the rewards are: see `noise`. A spread is the standard deviation of a log rate.
"""

# Periods
PERIOD_IMPRESSIONS = 250  # in a new period, at least
PERIOD_IMPRESSIONS_PER_ARM = 16
PERIOD_GROWTH = 256  # later, a new period holds one part in this many of the impressions so far,
MOST_PERIOD_IMPRESSIONS = 4_000  # up to this
AGE_POWER = 0.75  # merged periods grow as this power of their age
KEPT_EVIDENCE = 20.0  # neighbours that differ by this much cost twice as much to merge
LEVEL_PRIOR_CLICKS = 2.0  # imagined on each side when two periods' levels are compared

# Caps
FIRST_CAP = 8.0  # times the median size of the first rewards
LEAST_CAP = 4.0  # times the root mean square size, after those
MOST_CAP = 30.0

# Delay
BORROWED_CLICKS = 10.0  # what other experiments' delays weigh against an experiment's own
LEAST_REACH = 0.1  # keeps one early straggler from standing for a crowd
OWN_DELAY_EVIDENCE = 8.0  # needed to believe that an arm has delays of its own
SLOWER_BINS = 2.0  # doublings of delay, beyond which a young arm cannot be judged by another
FEW_CLICKS = 20.0  # too few to tell whether it is
STEEP_SHARE = 0.5  # of its clicks in one bin of delays is too many to guess when they come
QUIET_CLICKS = 10.0  # a silence that should have held more means that clicks are held up
LAG_EVIDENCE = 4.0  # needed to believe that clicks without ids are slow, or to rule out a delay

# Returning users
RETURN_SCATTER = 1.6  # buckets' sizes vary this much more than by chance only if users return
DESIGN_MARGIN = 1.2  # for the error in a design effect that is measured from few buckets

# Changes
SPLIT_EVIDENCE = 2.0  # at which a change is worth considering
LEVEL_LOG_ODDS = -2.0  # before the evidence: that all rates moved together,
SEASON_LOG_ODDS = 6.0  # with this much more once a season is plain;
ARM_LOG_ODDS = -5.0  # and that one arm moved by itself,
SETTLED_CLICKS = 1_500.0  # once there are this many clicks.
YOUTH_LOG_ODDS = -7.0  # With none there is this much less, as a first swing can look like that
LEAST_SWING = 0.15  # once the log level has both risen and fallen this far, bounds allow for it;
SEASON_SWING = 0.8  # at this far, a season is plain
DRIFT_CLICKS = 300.0  # after a move of all rates, bounds allow for as much again for about so long
LEVEL_SPREAD = 0.4  # of a move of all rates
MOVED_CLICKS = 1.5  # what an arm's old rate is still worth after a move of its own
SUSPECT_EVIDENCE = 3.0  # of a change, for bounds to allow for it
CLEAR_EVIDENCE = 11.0  # for reports to start again from it,
CLEAR_RIPENESS = 0.5  # if the period after it is also this ripe

# The prior
USUAL_SPREAD = 0.3  # between arms, until other experiments have shown it
GUESSED_SPREAD_ARMS = 15.0  # what that guess is worth against theirs, in well-measured arms
USUAL_SPREAD_ARMS = 3.0  # what the usual spread is worth against an experiment's own
LESSON_CLICKS = 100.0  # at which an experiment adds its rate and spread to the usual ones
LESSON_MEMORY = 0.99  # what is left of earlier lessons after each
USUAL_RATE_CLICKS = 1.0  # what the usual rate is worth

# Allocation
OPTIMISM = 0.25  # the mean of a drawn z, in its standard deviations
SHARPNESS = 1.7  # 1 over its variance, for two arms; it grows as the root of their number,
MOST_SHARPNESS = 3.0  # up to this
PENDING_WORTH = 3.0  # of an impression whose click may yet come, in narrowing its arm's bounds
RECENT_SHARE = 0.02  # of traffic is allocated by recent counts alone,
UNREST_SHARE = 0.2  # and this much more once rates have clearly changed
RECENT_SHARPNESS = 1.0  # its draws are wide, so that an unlucky arm is not starved
RECENT_CLICKS = 200.0  # for each arm: the half-life of those counts,
RECENT_PART = 0.05  # or this part of the whole history
SILENCE_FACTOR = 2.0  # a silence this many times the longest of late may be a broken arm,
SILENCE_SHARE = 0.2  # and then this share of traffic is served evenly
LEAST_CAUTION = 0.5  # scales the confidence level of the published index
CAUTION_CLICKS = 2_000.0  # from here on it grows in step with the clicks,
MOST_CAUTION = 8.0  # up to this

# Reports
LIKELY_GAIN = 0.3  # intervals for gain and lift are tightest for log ratios of about this size
