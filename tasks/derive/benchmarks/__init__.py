"""What nccl-tests runs say: their spread, each run against its like, and what explains the bad ones."""
