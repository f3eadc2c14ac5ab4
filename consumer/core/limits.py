"""Every size limit, as docs/limits.md states them."""

import msgspec

MAX_NAME_BYTES = 512
MAX_ARMS = 1_000  # with the longest names, a JSON decision stays under Kafka's default 1 MiB
MAX_SIDES = 16  # impressions, and a worker's goals
MAX_ATTRIBUTES = 4  # in segment_by
MAX_WATCHED_GOALS = 4
MAX_RECORD_BYTES = 1_000_000  # of our own: under Kafka's default, with room for its framing
MAX_BATCH_BYTES = 32 << 20  # after decompression; it bounds a record too
MAX_DEAD_LETTER_BYTES = 512 << 10
MAX_RECORD_VALUES = 1_000_000  # in a user's record, at any depth
# These two let all the events of a user's record travel in one record of ours.
MAX_RECORD_EVENTS = 10_000
MAX_RECORD_NAME_BYTES = 256 << 10  # of its distinct experiments, arms and contexts
MAX_PROTOBUF_BYTES = 2 << 20  # of a record; its parser cannot be stopped at a number of values
MAX_FIELD_BYTES = 8 << 10  # of any text that is read from an event
MAX_TIME_MS = 4_102_444_800_000  # the year 2100
MAX_WINDOW_MS = 366 * 86_400_000
MAX_METRIC_ARMS = 20_000  # per worker
MAX_METRIC_SEGMENTS = 16  # per experiment
MAX_EXPORT_BYTES = 2 << 30
MAX_IMPORTED_COUNT = 10**15  # of one arm; floats hold it exactly

# Per experiment.
MAX_SEGMENTS = 256
MAX_COARSE_SEGMENTS = 64  # further ones, for the impressions that those have no room for
MAX_DECISION_CELLS = 10_240  # its segments times its arms

# Per shard. What traffic may create is a small part of the whole, so that a flood of made-up
# names leaves room for the experiments that people declare.
MAX_LEARNT_EXPERIMENTS = 5_000
MAX_LEARNT_ARMS = 50_000
# Those count only live experiments. Dormant ones are kept until the shard has this many in all.
MAX_KEPT_EXPERIMENTS = 15_000
MAX_KEPT_ARMS = 150_000
MAX_KEPT_SEGMENTS = 80_000
MAX_KEPT_CELLS = 200_000
MAX_EXPERIMENTS = 25_000
MAX_SLOTS = 1 << 19
MAX_SHARD_SEGMENTS = 100_000
MAX_SHARD_CELLS = 250_000  # for each goal
# Of the ended experiments that have a duration: so many are always kept, and idle ones go past it.
KEPT_ENDED = 250
MAX_ENDED = 2_500
MAX_DELETED_NAMES = 10_000


def name_fits(name: str) -> bool:
    """Whether a name is short enough, measured as JSON writes it."""
    return len(msgspec.json.encode(name)) - len('""') <= MAX_NAME_BYTES
