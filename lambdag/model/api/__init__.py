"""Objects as the API server sends them, cut down to the fields that scheduling reads."""
