"""Models that run elsewhere: open ones on a server, and closed ones behind an API."""
