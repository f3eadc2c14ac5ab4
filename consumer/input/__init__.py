"""Users' records to rows of events.

A chunk of records is decoded a column at a time, in three steps.

1. `formats` brings every record into one buffer of msgpack. What is msgpack already is only
   checked. JSON, Avro and Protobuf go through their libraries, many records to a call.
2. `events` finds the events in that buffer, and `navigation` the position of each of their fields.
3. `decoder` makes rows of what lies there, through `scalars`, `names` and `times`.

Steps 2 and 3 make no Python object for an event, and are the same whatever the format or mapping.

Live chunks are small, so the cost of each call of numpy counts. That is why the usual path has
`count_nonzero` in place of `any` and `all`, which take several times as long.
"""
