"""Reading users' tables, as people and their programs save them.

`table` turns CSV, JSON Lines or Parquet into cells of text, and `cells` turns those into numbers
and times. `rewards` and `log` know what the columns mean, for `replay` and `backtest`.
"""
