"""What the scheduler's allocations were spent on, and what went wrong in them."""
