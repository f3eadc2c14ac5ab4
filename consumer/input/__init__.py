"""Users' records to rows of events."""
