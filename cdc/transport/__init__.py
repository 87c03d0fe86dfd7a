"""Carries records from capture to consumers. `choice.connect` is the way in."""
