"""`ucb check`: reads a sample of the input with the worker's code, and says what to change.

1. `sample` keeps the newest records of each topic.
2. `trial` runs settings on them, through the worker's decoder and shards. `faults` reads the
   result, and asks `fates` why rewards did not join.
3. Some mistakes leave no trace there, such as a total that no setting maps. So `survey` lays out
   all that the events hold, and `guess` works out from it where each field is: by `vocabulary`,
   `kinds`, `links`, `amounts`, `refunds`, `clocks` and `attributes`.
4. A `review` of some settings is the findings of both steps.
5. `proposal` writes the guess as TOML and reviews that very text. Only then is it shown.
"""
