"""The commands of `fleetprof`. Each imports what it needs, so that the quick ones stay quick."""
