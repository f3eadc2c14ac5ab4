"""Serving each kind of visitor its own best arm.

An impression's *context* is its values of the attributes in `segment_by`, such as a device and a
country. An experiment's impressions with one context are a *segment*, and one arm's impressions in
one segment are a *cell*.

Counting comes first. The `directory` gives each segment a number, which the join keeps with the
impression and hands on to its rewards. `cells` then books them, in the periods of the tally.

A decision is worked out afresh from those counts:

1. `layout` chooses the segments to publish, and groups them by the values that they share.
2. `strata` puts the cells on the tally's scale, and leaves out what came before a clear change.
3. `effects` fits how much each arm gains or loses in each segment.
4. `standardise` compares the arms as if each had been shown to the same visitors.
5. `policy` lets the experiment's policy allocate within each segment.

Delay, seasons and an arm's own changes are left to `stats`, which sees all segments together.
Every constant that was chosen by trial is in `tuning`.
"""
