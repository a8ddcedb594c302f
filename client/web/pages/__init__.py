"""The HTML pages. Templates escape every value except the timeline, which is escaped already."""

# Each module registers its routes on `blueprint`.
from . import files, job_results, jobs, lecture, overview
from .base import blueprint
from .error_pages import render_error

__all__ = ["blueprint", "files", "job_results", "jobs", "lecture", "overview", "render_error"]
