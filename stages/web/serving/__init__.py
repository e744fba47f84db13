"""The server behind `czsl-stage serve`. Start at `tagging_app` in app.py."""
