"""What is known of each arm, and the policies that decide from it.

Counting comes first. The `tally` books every outcome to its arm and to one of the experiment's
`periods`, with help from the `clock` and the `caps`. `records` lays out what it stores.

A decision is then worked out afresh from those counts, and changes none of them:

1. `history` puts the counts on one scale, allowing for `delay` and for the `noise` of rewards.
2. `estimate` says what each arm's rate is now and how sure that is, by way of `changes`.
3. `allocate` turns the estimates into upper bounds, and those into shares of traffic.
4. `report` gives the bounds, gains and winner that people read; `lift` compares the holdout.

`assess` runs all but the third, `policies` add it, and `policy` writes the decision.
Every constant that was chosen by trial is in `tuning`.
"""
