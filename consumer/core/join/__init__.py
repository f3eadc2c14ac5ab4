"""The join: it removes repeats, and credits each reward to the arm of its impression.

An impression is known by its *key*: the hash of its id or, in an experiment that counts per unit,
of its unit. It is counted at once, and then held for a window so that rewards can find it. A reward
that finds no impression waits, because its impression may simply not have been read yet.

Every verdict compares event times, never the order of arrival or whether an entry has expired yet.
So holding an entry for longer than is needed changes no count:

- An impression repeats one with the same key at most a window away. The earliest time stands.
- A reward joins an impression when -grace <= its delay <= window.
- An impression takes each `reward_id` of a goal once, and one reward that has none.
- A *shared* reward names no experiment. It joins an impression in every experiment that holds its
  key, and it always waits as well, since another experiment's impression may still come.

| module | |
|---|---|
| entries | what the four queues hold, and what the compiled code is given |
| crediting | a reward meets its impression, whichever of them came first |
| units | impressions of a unit, which may have to be counted again in time order |
| matching | the loop over a block's rows |
| pending | `Join`, which owns the queues and lets their entries go |
"""
