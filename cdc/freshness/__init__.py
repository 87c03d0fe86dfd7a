"""How far each view has got. Capture owns the positions; workers report to it, and anyone may ask."""
