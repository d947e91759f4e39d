"""What people and tools read: queries and the report."""
