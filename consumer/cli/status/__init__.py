"""`ucb status`: decisions as text for people, as CSV for spreadsheets, or as JSON."""
