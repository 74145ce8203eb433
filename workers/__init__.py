"""The Celery app and the jobs it runs."""
