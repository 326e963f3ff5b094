"""The SQLite and Valkey forms of the store protocols. None of them needs the server."""
