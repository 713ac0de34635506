"""Views of jobs: terminal, JSON, CSV and HTML."""
