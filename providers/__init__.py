"""Model APIs: request builders and translators free of I/O, the HTTP call, and the registry."""
