"""A job's log in which NCCL places ranks, or reports a timeout or a GPU's error. `job_log` reads it."""

from dataclasses import replace

from . import job_log
from .job_log.recognition import has_nccl_lines

READER = replace(job_log.READER, format="nccl_log", recognises=has_nccl_lines)
