"""What is known of each arm, and the policies that decide from it."""
