"""The blocking API. All but bridge.py is written by tools/make_sync.py."""
