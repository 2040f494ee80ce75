"""Reserves room for gangs and lone pods that have waited long, so that none starves."""
