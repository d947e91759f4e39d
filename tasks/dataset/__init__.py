"""The dataset: its layout and bookkeeping, and how it is published, verified, migrated and made to forget."""
