"""A job's log that shows training's steps. `job_log` reads it."""

from dataclasses import replace

from . import job_log
from .job_log.recognition import has_steps

READER = replace(job_log.READER, format="training_log", recognises=has_steps)
