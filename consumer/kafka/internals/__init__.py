"""Every use of a private name of kafka-python, whose exact release is therefore pinned.

`TunedCluster` gives the worker clients with these patches. tests/benchmarks/patches.py turns each
off in turn, to show what it is worth.

- `event_loop`, `sending`: the thread that waits for a request does its I/O too.
- `sockets`: a socket is read a megabyte at a time.
- `fetching`: a fetch comes out as raw batches.
- `frames`: a response is copied once. Only this patch is process-wide.

`membership` and `manager` mend faults of the library that would leave a worker stuck. `probe` is
all that `KafkaCluster` takes from here. It has connections of its own, and changes no client.
"""
