"""The join: it removes repeats, and credits each click to the arm of its impression."""
