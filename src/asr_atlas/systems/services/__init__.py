"""Recognizers behind an HTTP API. `client` sends the requests, and `vendors` defines their formats."""
