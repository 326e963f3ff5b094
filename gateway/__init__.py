"""The application: CLI, config, conversations, stores and the web page."""
