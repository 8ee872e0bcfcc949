"""The Celery worker: claim a job, call the judge, store the report. Not public API."""
