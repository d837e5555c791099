"""The asyncio API. tools/make_sync.py writes the blocking one from it."""
