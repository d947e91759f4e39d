"""The work that GPUs did: operations and bytes from shapes, the roofline, and time by layer."""
